import subprocess
import sys

import numpy as np
import pytest
from made_up import assignment_of, task_of
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import ROOT

from conceptray.evaluation.predictions import Trial
from conceptray.io.errors import UserError
from conceptray.io.user_code import code_key
from conceptray.methods.catalogue import find_methods
from conceptray.methods.trial import run_trial

MODULE = """
import numpy as np
from helper import shift
class Mine:
    kinds = {"a", "b", "c"}
    def fit(self, x, y):
        self.direction = x[y == 1].mean(0) - x[y == 0].mean(0)
    def decision_function(self, x):
        return np.array([row @ self.direction + shift() for row in x])
"""


class Broken:
    def fit(self, x, y):
        return 1 / 0

    def predict_proba(self, x): ...


class Silent(Broken):
    def fit(self, x, y): ...


def run(given):
    (method,) = find_methods(["mine"], {"mine": given}).values()
    return run_trial(Trial("b", "mine", 50, 0, 0), task_of(assignment_of(method)[0]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Broken(), r"test_custom.py, line \d+\): ZeroDivisionError"),
        (Silent(), "must give a finite score"),
        (LinearRegression(), "predict_proba or decision_function"),
        (LogisticRegression, "must be an object"),
    ],
)
def test_a_fault_in_the_users_method_is_named(given, message):
    with pytest.raises(UserError, match=message):
        run(given)


@pytest.mark.parametrize(
    ("name", "message"),
    [("prob", "Unknown method 'prob'"), ("nowhere:X", "No module named"), ("sklearn.svm:Nope", "no attribute")],
)
def test_a_method_that_cannot_be_found(name, message):
    with pytest.raises(UserError, match=message):
        find_methods([name], {})


def test_a_built_in_name_is_taken_and_the_given_object_stays_unfitted():
    with pytest.raises(UserError, match="Two methods"):
        find_methods(["probe"], {"probe": LogisticRegression()})
    _, outcome = run(given := LogisticRegression())
    assert np.ptp(outcome.predictions["mine"].scores) > 0 and not hasattr(given, "coef_")


def test_its_key_follows_its_settings_and_all_the_users_code_and_holds_between_processes(tmp_path):
    first, same, other = (code_key(LogisticRegression(alpha=alpha)) for alpha in (1, 1, 2))
    assert first == same != other

    def key(module=MODULE, shift=0):
        (tmp_path / "mine.py").write_text(module)
        (tmp_path / "helper.py").write_text(f"BY = {shift}\ndef shift(): return BY")
        code = "import mine, conceptray.io.user_code as code; print(code.code_key(mine.Mine()))"
        return subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path)

    assert key() == key("# A comment." + MODULE)
    assert len({key(), key(shift=1), key(MODULE.replace("+ shift", "- shift"))}) == 3


def test_the_manuals_method_is_the_example_and_is_short():
    example = (ROOT / "examples" / "nearest_mean.py").read_text()
    assert example in (ROOT / "docs" / "extending.md").read_text() and len(example.splitlines()) < 40
