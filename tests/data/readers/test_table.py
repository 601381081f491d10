import pandas as pd
import pytest
from support import noise_image

from conceptray.data.labels import mark_positives
from conceptray.data.readers.columns import ColumnChoices
from conceptray.data.readers.load import load_dataset
from conceptray.io.errors import UserError
from conceptray.io.naming import plain

CLEAN = "image,label,patient,concept_Veil\nimg/007.jpg,melanoma,01,yes\nimg/008.PNG,nevus,01,no\nimg/é 9.jpg,nevus,2,\n"


@pytest.fixture
def read(tmp_path):
    for name in ("007.jpg", "008.PNG", "é 9.jpg"):
        noise_image(tmp_path / "img" / name)

    def load(content, name="cases.csv", positive=(), **choices):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        dataset = load_dataset(str(tmp_path / name), "", ColumnChoices(**choices))
        mark_positives(dataset, positive)
        return dataset.rows

    return load


def meaning(rows):
    return rows[["image", "positive", "patient", "failure", "concept:Veil"]].fillna(-1).to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Our study, 2026\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace(",", " , ")
        .replace("image", "File Name")
        .replace("label", "DIAGNOSIS")
        .replace("melanoma", "MEL"),
        CLEAN.replace("img/", "C:\\Users\\ada\\study\\IMG\\"),
        CLEAN.replace("img/", "").replace(".jpg", "").replace(".PNG", ""),
        CLEAN.replace("img/00", "").replace(".jpg", "").replace(".PNG", "").replace("01,no", "1,FALSE"),
        CLEAN.replace("nevus", "Non-melanoma").replace("melanoma,01,yes", "Melanoma in situ,01,1"),
        CLEAN + CLEAN,
    ],
)
def test_tables_as_people_save_them(read, text):
    expected = meaning(read(CLEAN))
    assert [row[1:] for row in expected] == [[True, "1", "", 1], [False, "1", "", 0], [False, "2", "", -1]]
    assert meaning(read(text)) == expected


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_workbooks_and_parquet(read, tmp_path, suffix):
    expected, table = meaning(read(CLEAN)), pd.read_csv(tmp_path / "cases.csv")
    if suffix == "xlsx":
        table.to_excel(tmp_path / "cases.xlsx", startrow=2, startcol=1, index=False)
    else:
        table.to_parquet(tmp_path / "cases.parquet")
    assert meaning(read(None, f"cases.{suffix}")) == expected


def test_a_patient_id_merged_down_two_rows_holds_for_both(read, tmp_path):
    expected = meaning(read(CLEAN))
    with pd.ExcelWriter(tmp_path / "cases.xlsx", engine="openpyxl") as writer:
        pd.read_csv(tmp_path / "cases.csv").to_excel(writer, startrow=2, startcol=1, index=False)
        writer.sheets["Sheet1"].merge_cells("D4:D5")
        writer.sheets["Sheet1"]["B1"] = "Our study"
        writer.sheets["Sheet1"].merge_cells("B1:E1")
    assert meaning(read(None, "cases.xlsx")) == expected
    with pytest.raises(UserError, match="can't be read as a table"):
        read(CLEAN, "renamed.xlsx")


@pytest.mark.parametrize("name", ["cases.csv", "cases.parquet"])
def test_a_table_past_the_limit_is_refused_unparsed(read, tmp_path, monkeypatch, name):
    monkeypatch.setattr("conceptray.data.readers.sheet.MAX_ROWS", 10)
    (table := pd.DataFrame({"no header": range(100)})).to_csv(tmp_path / "cases.csv")
    table.to_parquet(tmp_path / "cases.parquet")
    with pytest.raises(UserError, match="limit of 10 rows"):
        read(None, name)


def test_a_second_dataset_may_follow_the_named_columns_or_the_usual_ones(read):
    choices = {"roles": {"label": "Histology"}, "subgroups": ["Clinic"], "optional": True}
    assert meaning(read(CLEAN.replace("label", "Histology"), **choices)) == meaning(read(CLEAN, **choices))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("nevus,2", ",2"), "row 4 .* has no label"),
        (CLEAN + "007,nevus,01,yes\n", "rows 2 and 5 give .* more than one label"),
        (CLEAN.replace("melanoma", "1").replace("nevus", "0"), "--positive 1$"),
        (CLEAN.replace("nevus,2", "melanoma?,2"), "could be positive or negative"),
        (CLEAN.replace("nevus,2", "melanmoa,2"), "could be positive or negative"),
        (CLEAN.replace("patient", "dx"), "several possible label columns"),
        (CLEAN.replace("yes", "sort of"), "row 2 .* is no label for concept_Veil"),
        (CLEAN.replace("patient", "split"), "row 2 .* needs a split"),
        (CLEAN.replace("label", "verdict"), "no header row"),
        (CLEAN.replace("melanoma", "melanoma, NOS"), "row 2 has more cells"),
        (CLEAN.replace("melanoma", '"melanoma'), "never closed"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguity_gets_a_message(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_named_columns_and_a_named_positive_class(read):
    text = CLEAN.replace("label", "verdict").replace("melanoma", "1.0").replace("nevus", "-1")
    assert list(read(text, positive=["1"], roles={"label": "Verdict"}).positive) == [True, False, False]


@pytest.mark.parametrize("header", ["PatientID", "Patient No.", "MRN", "pt_id", "SubjectNumber", "id_patient"])
def test_a_patient_column_by_another_name(read, header):
    assert list(read(CLEAN.replace("patient", header)).patient) == ["1", "1", "2"]


def test_two_patient_columns_are_one_only_if_they_agree(read):
    text = "image,label,patient,MRN\n007,melanoma,1,a\n008,nevus,1,a\né 9,nevus,2,b\n"
    assert list(read(text).patient) == ["1", "1", "2"]
    with pytest.raises(UserError, match="several possible patient columns"):
        read(text.replace("2,b", "2,a"))


def test_a_lesion_number_joins_no_strangers_and_a_unique_one_still_joins(read):
    assert read("image,label,patient,lesion\n007,melanoma,a,1\n008,nevus,b,1\né 9,nevus,b,1\n").lesion.nunique() == 2
    assert read("image,label,patient,lesion\n007,melanoma,a,1\n008,nevus,b,2\né 9,nevus,,2\n").lesion.nunique() == 2


def test_unused_columns_that_look_like_groupings_or_splits_are_named(tmp_path):
    numbers = pd.RangeIndex(60)
    table = {"image": numbers, "label": "nevus", "Akte": numbers // 3, "fold": numbers % 5, "smoker": numbers % 2}
    pd.DataFrame(table | {"serial": numbers, "width": numbers // 2 / 4}).to_csv(path := tmp_path / "t.csv", index=False)
    groupings, splits = load_dataset(str(path), "").notes
    assert "not used: 'Akte'. " in groupings and "not used: 'fold'. " in splits


def test_a_column_of_splits_is_known_by_its_values(read):
    text = "image,label,Usage\n007,melanoma,Training set\n008,nevus,holdout\né 9,nevus,train\n"
    assert list(read(text).split) == ["train", "test", "train"]


@pytest.mark.parametrize("names", [("Size >6", "Size <6"), ("ER+", "ER-"), ("ER (+)", "ER (-)"), ("≥ 3", "≤ 3")])
def test_concepts_that_differ_in_a_sign_stay_two(read, names):
    rows = read("image,label,concept_{},concept_{}\n007,melanoma,1,0\n008,nevus,0,1\n".format(*names))
    assert [rows[f"concept:{name}"][0] for name in names] == [1, 0] and plain(names[0]) != plain(names[1])


def test_two_columns_for_one_concept_are_refused(read):
    with pytest.raises(UserError, match="several columns for the concept"):
        read("image,label,concept_Blue veil,concept_blue_veil\n007,melanoma,1,0\n008,nevus,0,1\n")


def test_a_wide_table_is_offered_its_likely_columns(read):
    table = pd.DataFrame({f"q{number}": "no" for number in range(50)} | {"Photo": ["007.jpg"], "Result": "nevus"})
    with pytest.raises(UserError, match=r"image=NAME[^:]*: 'Photo'.*label=NAME[^:]*: 'Result'"):
        read(table.to_csv())


def test_one_file_name_in_several_folders(read, tmp_path):
    noise_image(tmp_path / "other" / "007.jpg")
    assert read(CLEAN + "OTHER\\007,nevus,3,\n").id.iloc[-1] == "other/007.jpg"
    with pytest.raises(UserError, match=r"row 2: '007.jpg' could be any of"):
        read(CLEAN.replace("img/007", "007"))
    assert read(CLEAN + "gone/008.PNG,nevus,3,\n").set_index("id").failure["gone/008.PNG"]


@pytest.mark.parametrize("name", ["HAM10000_metadata", "HAM10000_metadata.tab"])
def test_ham10000_with_a_bare_table_name_and_folders_in_both_cases(tmp_path, name):
    for folder in ("HAM10000_images_part_1", "ham10000_images_part_1"):
        noise_image(tmp_path / folder / "ISIC_1.jpg")
    (tmp_path / name).write_text('lesion_id\timage_id\tdx\n"HAM_1"\t"ISIC_1"\t"mel"\n')
    rows = load_dataset(str(tmp_path), "").rows
    assert rows[["id", "label", "lesion", "failure"]].to_numpy().tolist() == [["ISIC_1", "mel", "ham_1", ""]]


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        ("HAM10000_metadata.csv", "dx", "mel"),
        ("ISIC_2019_Training_GroundTruth.csv", "MEL", 1),
        ("ISIC_2020_Training_GroundTruth_v2.csv", "target", 1),
        ("isic-archive-export-a.csv", "diagnosis_3", "Melanoma, NOS"),
        ("isic-archive-export-b.csv", "diagnosis_3", "Melanoma, NOS"),
    ],
)
def test_public_tables_as_they_come(shared, tmp_path, name, column, value):
    for path in (shared / "table-samples").iterdir():
        if path.name[:9] == name[:9] and ("2019" in name or path.name == name):
            (tmp_path / path.name).write_bytes(path.read_bytes())
    table = pd.read_csv(tmp_path / name)
    ids = table[next(title for title in ("image", "image_id", "image_name", "isic_id") if title in table)]
    for number, id_ in enumerate(ids):
        noise_image(tmp_path / f"part_{number % 2}" / f"{id_}.jpg")
    dataset = load_dataset(str(tmp_path), "")
    mark_positives(dataset, [])
    assert set(dataset.rows.id[dataset.rows.positive]) == set(ids[table[column] == value])
    assert len(dataset.rows) == len(table) and not dataset.rows.failure.any() and dataset.rows.lesion.any()
