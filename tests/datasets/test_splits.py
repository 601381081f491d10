import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conceptray.datasets.manifest import Dataset
from conceptray.datasets.split_files import apply_split_files
from conceptray.datasets.splits import make_folds, nested_draw
from conceptray.errors import UserError


@given(
    st.lists(st.tuples(st.integers(0, 25), st.booleans()), min_size=1, max_size=80), st.sampled_from(["table", "ph2"])
)
def test_our_splits_hold_every_image_once_and_no_group_twice(cases, layout):
    rows = pd.DataFrame(cases, columns=["group", "positive"]).assign(
        split="", failure="", label=lambda r: r.positive.map(str)
    )
    for fold in make_folds(rows, layout):
        parts = list(fold.parts().values())
        assert sorted(np.concatenate(parts)) == list(rows.index)
        assert sum(rows.group[part].nunique() for part in parts) == rows.group.nunique()


def test_isic_keeps_its_test_set_and_gets_a_stratified_validation_set():
    split = ["train"] * 1000 + ["validation"] * 20 + ["test"] * 100
    rows = pd.DataFrame({"split": split, "group": np.arange(1120) // 2, "failure": ""})
    rows = rows.assign(positive=rows.group % 10 == 0, label=lambda r: r.positive.map(str))
    (fold,) = make_folds(rows, "isic2018")
    assert list(fold.test) == list(range(1020, 1120)) and len(fold.validation) == pytest.approx(220, abs=4)
    assert rows.positive[fold.validation].mean() == pytest.approx(0.1, abs=0.02)


@given(st.integers(2, 30), st.integers(2, 200), st.integers(0, 99))
def test_draws_are_nested_and_stratified(positives, negatives, seed):
    positive = np.arange(positives + negatives) < positives
    rows, previous = np.arange(len(positive)), set()
    for size in (4, 10, 40, 500):
        draw = nested_draw(rows, positive, size, seed)
        assert previous <= {*draw} and len({*draw}) == min(size, len(rows))
        assert min(positive[draw].sum(), (~positive[draw]).sum()) >= 2
        assert abs(positive[draw].sum() - len(draw) * positive.mean()) <= 2
        previous = {*draw}


def test_split_files_as_people_type_them(tmp_path):
    images = ["/d/a/1.jpg", "/d/b/1.jpg", "/d/c/007.jpg", "/d/c/ISIC_9.JPG", "/d/c/0.jpg"]
    dataset = Dataset("d", "table", pd.DataFrame({"id": [image[3:] for image in images], "image": images}))
    (tmp_path / "Train.txt").write_text("File name\nC:\\study\\B\\1.jpg\n7\n")
    (tmp_path / "test.csv").write_text("id;image\n0;isic_9\n1;./a/1.jpg\n")
    apply_split_files(dataset, str(tmp_path))
    assert list(dataset.rows.split) == ["test", "train", "unused", "train", "test"]
    assert dataset.notes == ["1 images of d are in no split file, and are not used."]
    (tmp_path / "test.csv").write_text("image\n1.jpg\n")
    with pytest.raises(UserError, match="or fits several"):
        apply_split_files(dataset, str(tmp_path))


def test_split_files(tmp_path):
    def applied(**lists):
        for name, ids in lists.items():
            (tmp_path / f"X_{name}.csv").write_text("images,labels\n" + "".join(f"{id_},9\n" for id_ in ids))
        dataset = Dataset("d", "table", pd.DataFrame({"id": [*"abc"], "image": [*"abc"]}))
        apply_split_files(dataset, str(tmp_path))
        return dataset.rows

    assert list(applied(train="a", test="b").split) == ["train", "test", "unused"]
    with pytest.raises(UserError, match=r"row 2 \('z'\) is not an image"):
        applied(test="z")
    with pytest.raises(UserError, match="in another split too"):
        applied(test="a")
    assert list(applied(train_split_0="bc", test_split_0="a")["fold:0"]) == ["test", "train", "train"]
