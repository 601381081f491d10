import shlex

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conceptray.data.labels import mark_positives
from conceptray.data.manifest import Dataset
from conceptray.io.errors import UserError

MELANOMAS = ["MEL", "Melanoma, not otherwise specified", "melanoma (0.76 to 1.5 mm)", "lentigo maligna melanoma"]
OTHERS = ["NV", "Seborrhoeic keratosis", "non-melanoma", "NotMelanoma", "reed or spitz nevus", "lentigo", "benign"]
DOUBTFUL = [
    *("SSM", "MIS", "melanoma without ulceration", "Melanoma, BRAF negative", "Melanoma and Nevi", "melanoma?"),
    *("melanmoa", "malignant", "rule out melanoma", "melanoma 0", "not benign", "nevus?", "atypical", "Hautkrebs"),
]


def dataset_of(*labels):
    return Dataset("d", "table", pd.DataFrame({"id": range(len(labels)), "image": "", "label": labels}))


def positives(dataset, positive=(), external=()):
    mark_positives(dataset, positive, external)
    return {*dataset.rows.label[dataset.rows.positive]}


def test_names_beyond_doubt_need_no_option():
    assert positives(dataset_of(*MELANOMAS, *OTHERS)) == {*MELANOMAS}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_any_other_name_is_asked_about_and_either_answer_settles_it(name):
    with pytest.raises(UserError, match="could be positive or negative") as asked:
        positives(dataset_of("melanoma", "nevus", name))
    option, *suggested = shlex.split(str(asked.value).splitlines()[-1])
    assert option == "--positive" and positives(dataset_of("melanoma", "nevus", name), suggested) == {*suggested}
    assert positives(dataset_of("melanoma", "nevus", name), ["melanoma", name]) == {"melanoma", name}
    assert positives(left_out := dataset_of("melanoma", "nevus", name), ["melanoma"]) == {"melanoma"}
    assert repr(name) in left_out.notes[0]


@given(st.sampled_from(MELANOMAS + OTHERS), st.text("qxzjk", min_size=3, max_size=8))
def test_one_unknown_word_makes_any_name_doubtful(name, word):
    with pytest.raises(UserError, match="could be positive or negative"):
        positives(dataset_of("melanoma", "nevus", f"{name} {word}"))


def test_one_question_and_one_answer_cover_the_external_sets():
    with pytest.raises(UserError, match=r"--positive MIS SSM melanoma$"):
        positives(dataset_of("melanoma", "SSM", "nevus"), external=[dataset_of("MIS", "nevus")])
    external = dataset_of("MIS", "MEL", "nevus")
    assert positives(dataset_of("SSM", "nevus"), ["MIS", "SSM", "melanoma"], [external]) == {"SSM"}
    assert list(external.rows.positive) == [True, True, False]


def test_melanoma_stands_for_its_subtypes_and_a_subtype_for_itself():
    classes = "melanoma", "melanoma in situ", "bcc", "nevus"
    assert positives(dataset_of(*classes), ["melanoma", "bcc"]) == {*classes[:3]}
    assert positives(dataset_of(*classes), ["melanoma in situ"]) == {"melanoma in situ"}


def test_an_unknown_diagnosis_is_no_class():
    with pytest.raises(UserError, match="as 'Unknown'"):
        positives(dataset_of("melanoma", "nevus", "Unknown"), ["melanoma"])


@pytest.mark.parametrize(
    ("positive", "other", "count", "refused"),
    [
        *(("pneumonia", slip, 1, True) for slip in ("pnuemonia", "Pneumonia.", "pneumonia?", "possible pneumonia")),
        ("pneumonia", "no pneumonia", 1, False),
        ("hypertension", "hypotension", 10, False),
        ("grade 1", "grade 2", 1, False),
        ("stage II", "stage III", 1, False),
        ("HER2 status+", "HER2 status-", 1, False),
    ],
)
def test_a_slip_for_another_disease_does_not_pass_as_negative(positive, other, count, refused):
    dataset = dataset_of(*[positive] * 20, *[other] * count, "healthy")
    if refused:
        with pytest.raises(UserError, match="could be positive or negative"):
            positives(dataset, [positive])
    else:
        assert positives(dataset, [positive]) == {positive}
