import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conceptray.data.manifest import Dataset
from conceptray.data.readers.split_files import apply_split_files
from conceptray.data.readers.split_names import apply_path_splits
from conceptray.data.splits import make_folds, nested_draw
from conceptray.io.errors import UserError
from conceptray.io.fingerprints import fingerprints
from conceptray.io.run_folder import RunFolder


def named(rows):
    names = [f"{number * 7919 % 100_003}.jpg" for number in rows.index]
    return rows.assign(id=names, image=names, lesion="", patient="", failure="", label=rows.positive.map(str))


@given(
    st.lists(st.tuples(st.integers(0, 25), st.booleans()), min_size=1, max_size=80), st.sampled_from(["table", "ph2"])
)
def test_our_splits_hold_every_image_once_and_no_group_twice(cases, layout):
    rows = named(pd.DataFrame(cases, columns=["group", "positive"]).assign(split=""))
    for fold in make_folds(rows, layout):
        parts = list(fold.parts().values())
        assert sorted(np.concatenate(parts)) == list(rows.index)
        assert sum(rows.group[part].nunique() for part in parts) == rows.group.nunique()


def test_isic_keeps_its_test_set_and_gets_a_stratified_validation_set():
    split = ["train"] * 1000 + ["validation"] * 20 + ["test"] * 100
    rows = pd.DataFrame({"split": split, "group": np.arange(1120) // 2, "failure": ""})
    rows = named(rows.assign(positive=rows.group % 10 == 0))
    (fold,) = make_folds(rows, "isic2018")
    assert list(fold.test) == list(range(1020, 1120)) and len(fold.validation) == pytest.approx(220, abs=4)
    assert rows.positive[fold.validation].mean() == pytest.approx(0.1, abs=0.02)


def study_of(count, seed=0, images_each=1):
    """As a reader gives it: sorted by path, with groups numbered in that order."""
    patients = np.arange(count) // images_each
    rows = named(pd.DataFrame({"positive": (np.random.default_rng(seed).random(count) < 0.3)[patients], "split": ""}))
    rows = rows.assign(patient=patients.astype(str) if images_each > 1 else "", group=patients).sort_values("image")
    return Dataset("d", "table", rows.assign(group=rows.group.factorize()[0]))


def assignments(rows, layout="table"):
    parts = [(fold.number, name, part) for fold in make_folds(rows, layout) for name, part in fold.parts().items()]
    return pd.concat(rows.iloc[part][["id"]].assign(fold=number, split=name) for number, name, part in parts)


@given(st.integers(0, 99), st.integers(1, 12), st.sampled_from([1, 3]))
def test_each_added_case_moves_at_most_two_others(seed, added, images_each):
    before, after = (assignments(study_of(count, seed, images_each).rows) for count in (300, 300 + added))
    both = before.merge(after, on="id")
    assert (both.split_x != both.split_y).sum() <= 2 * (added + images_each - 1)


@pytest.mark.parametrize("layout", ["table", "ph2"])
def test_an_earlier_runs_splits_are_kept_and_new_cases_join_their_patients(tmp_path, layout):
    before = assignments(study_of(200, images_each=3).rows, layout)
    (run := RunFolder(str(tmp_path))).update(settings={}, evaluated=True)
    run.write_table("splits.csv", before)
    apply_split_files(grown := study_of(500, images_each=3), str(tmp_path))
    after = assignments(grown.rows, layout).merge(grown.rows[["id", "patient"]])
    assert len(before.merge(after)) == len(before) and len(after) == 500 * before.fold.nunique()
    assert (after.groupby(["fold", "patient"]).split.nunique() == 1).all()
    tested = after[~after.id.isin(before.id)].assign(test=lambda rows: rows.split == "test").groupby("id").test.sum()
    assert (tested == 1).all() if layout == "ph2" else 0.12 < tested.mean() < 0.28
    assert grown.notes == [f"200 images keep their splits from {tmp_path}; 300 are new, and 0 are gone."]


def test_a_renamed_image_keeps_its_split_from_an_earlier_run(tmp_path):
    (image := tmp_path / "renamed.jpg").write_bytes(b"pixels")
    (run := RunFolder(str(tmp_path / "run"))).update(settings={}, evaluated=True)
    key = fingerprints([str(image)])[str(image)]
    run.write_table("splits.csv", pd.DataFrame({"id": ["old.jpg"], "fold": 0, "split": "validation", "key": key}))
    apply_split_files(dataset := Dataset("d", "table", pd.DataFrame({"id": ["new"], "image": str(image)})), run.root)
    assert list(dataset.rows["fold:0"]) == ["validation"]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["train/a.jpg", "test/b.jpg", "val/c.jpg"], ["train", "test", "validation"]),
        (["x/TrainingSet/a.jpg", "y/hold-out/b.jpg"], ["train", "test"]),
        (["ISIC-2017_Training_Data/a.jpg", "ISIC-2017_Test_v2_Data/b.jpg"], ["train", "test"]),
        (["train_test_split/trainval/a.jpg", "train_test_split/testdata/b.jpg"], ["train", "test"]),
        (["img/train_001.jpg", "img/test_001.jpg"], ["train", "test"]),
        (["latest/a.jpg", "interval/b.jpg", "contest/test.jpg"], ["", "", ""]),
        (["train/x/a.jpg", "train/y/b.jpg"], ["", ""]),
    ],
)
def test_splits_that_paths_name(paths, expected):
    dataset = Dataset("d", "table", pd.DataFrame({"id": paths, "image": [f"/my test/{path}" for path in paths]}))
    apply_path_splits(dataset)
    assert list(dataset.rows.set_index("id").split[paths]) == expected


def test_an_image_outside_the_split_folders_is_named():
    dataset = Dataset("d", "table", pd.DataFrame({"id": [*"ab"], "image": ["/d/train/a.jpg", "/d/eval/b.jpg"]}))
    with pytest.raises(UserError, match=r"/d/eval/b\.jpg does not"):
        apply_path_splits(dataset)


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
