import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conceptray.distributed.recovery import until_stored
from conceptray.io.errors import UserError


@given(st.lists(st.booleans(), max_size=8))
def test_a_stage_goes_on_until_three_attempts_in_a_row_are_fruitless(gains):
    left, script = list(range(10)), iter(gains)

    def attempt(work, _):
        assert work == left
        if (gain := next(script, None)) is None:
            return left.clear()
        del left[:gain]
        raise OSError(f"{os.environ['AWS_ACCESS_KEY_ID']} refused")

    if [False] * 3 in [gains[start : start + 3] for start in range(len(gains))]:
        with pytest.raises(UserError, match=r"(?s)3 times in a row.*AWS_ACCESS_KEY_ID refused"):
            until_stored("Work", left.copy(), attempt, left.copy)
    else:
        until_stored("Work", left.copy(), attempt, left.copy)
        assert not left


def test_a_message_for_the_user_is_unwrapped_and_not_retried():
    def attempt(*_):
        raise RuntimeError("Ray's wrapper") from UserError("mend this")

    with pytest.raises(UserError, match=r"^mend this$"):
        until_stored("Work", [1], attempt, lambda: pytest.fail("retried"))
