"""The publishers' layouts, imitated with generated content."""

import pandas as pd
import pytest
from support import noise_image

from conceptray.data.masks import assign_masks
from conceptray.data.readers.load import load_dataset
from conceptray.io.errors import UserError


@pytest.fixture
def isic(tmp_path):
    cases = {
        "Training": {"ISIC_1": "1.0,0.0", "ISIC_2": "0.0,1.0"},
        "Test": {"ISIC_3": "0.0,1.0", "ISIC_0035068": "0.0,1.0"},
    }
    for split, rows in cases.items():
        (folder := tmp_path / f"ISIC2018_Task3_{split}_GroundTruth").mkdir()
        (folder / f"{folder.name}.csv").write_text(
            "image,MEL,NV\r\n" + "".join(f"{k},{v}\r\n" for k, v in rows.items())
        )
        for id_ in rows:
            noise_image(tmp_path / f"ISIC2018_Task3_{split}_Input" / f"{id_}.jpg")
    noise_image(tmp_path / "HAM10000_segmentations_lesion_tschandl" / "ISIC_1_segmentation.png")
    (tmp_path / "ISIC2018_Task3_Training_LesionGroupings.csv").write_text(
        "image,lesion_id\nISIC_1,HAM_1\nISIC_2,HAM_2\n"
    )
    return tmp_path


def test_isic(isic):
    rows = load_dataset(str(isic), "").rows.sort_values("id")
    assert rows[["label", "split", "lesion"]].to_numpy().tolist() == [
        ["MEL", "train", "ham_1"],
        ["NV", "train", "ham_2"],
        ["NV", "test", ""],
    ]
    (isic / "ISIC2018_Task3_Training_LesionGroupings.csv").unlink()
    with pytest.raises(UserError, match="LesionGroupings"):
        load_dataset(str(isic), "")


def test_masks_come_from_one_source_for_all_splits(isic):
    with pytest.raises(UserError, match=r"no masks for its test images.*train-segmenter"):
        assign_masks(load_dataset(str(isic), ""), "dataset")
    for name in ("ISIC_1.png", "isic_3_mask.png"):
        noise_image(isic / "mine" / name)
    assign_masks(dataset := load_dataset(str(isic), ""), str(isic / "mine"))
    assert dict(zip(dataset.rows.id, dataset.rows.failure, strict=True)) == {
        "ISIC_1": "",
        "ISIC_2": "the mask is missing",
        "ISIC_3": "",
    }


def test_derm7pt(tmp_path):
    (meta := tmp_path / "release_v0" / "meta").mkdir(parents=True)
    absent = (
        "streaks",
        "pigmentation",
        "regression_structures",
        "dots_and_globules",
        "blue_whitish_veil",
        "vascular_structures",
    )
    table = {
        "diagnosis": ["melanoma (in situ)", "melanosis", "blue nevus"],
        "derm": ["AAa/a.jpg", "AAA/b.JPG", "AAA/c.jpg"],
    }
    table |= {"pigment_network": ["atypical", "absent", "typical"]} | dict.fromkeys(absent, "absent")
    pd.DataFrame(table).to_csv(meta / "meta.csv", index=False)
    for row, (split, name) in enumerate((("train", "a.jpg"), ("valid", "b.JPG"), ("test", "c.jpg"))):
        (meta / f"{split}_indexes.csv").write_text(f"indexes\n{row}\n")
        noise_image(meta.parent / "images" / "AAA" / name)
    rows = load_dataset(str(tmp_path), "").rows
    assert rows[["id", "label", "split", "concept:Atypical network"]].to_numpy().tolist() == [
        ["a", "melanoma", "train", 1],
        ["b", "melanosis", "unused", 0],
        ["c", "nevus", "test", 0],
    ]
    assert rows.image[0].endswith("AAA/a.jpg")
    pd.DataFrame(table | {"pigment_network": ["Atypical", "", "not seen"]}).to_csv(meta / "meta.csv", index=False)
    dataset = load_dataset(str(tmp_path), "")
    assert list(dataset.rows["concept:Atypical network"].fillna(-1)) == [1, -1, -1] and "'b', 'c'" in dataset.notes[0]


def test_ph2_from_its_text_table_and_from_its_workbook(tmp_path):
    for id_ in ("IMD901", "IMD902"):
        for name in (
            f"{id_}_Dermoscopic_Image/{id_}.bmp",
            f"{id_}_lesion/{id_}_lesion.bmp",
            f"{id_}_roi/{id_}_R1_Label4.bmp",
        ):
            noise_image(tmp_path / "PH2 Dataset images" / id_ / name)
    structures = ["Asymmetry", "Pigment Network", "Dots/Globules", "Streaks", "Regression Areas", "Blue-Whitish Veil"]
    header = ["Image Name", "Melanoma", *structures, "White", "Red", "Light-Brown", "Dark-Brown", "Blue-Gray", "Black"]
    cases = [
        ["IMD901", "", 0, "T", *"AAAA", "", "", "X", "", "", ""],
        ["IMD902", "X", 2, "AT", *"TPAP", "X", "", "", "", "X", ""],
    ]
    pd.DataFrame(cases, columns=header).to_excel(tmp_path / "PH2_dataset.xlsx", startrow=12, index=False)
    from_workbook = load_dataset(str(tmp_path), "").rows
    (tmp_path / "PH2_dataset.txt").write_text(
        f"|| Name || Histological Diagnosis || Clinical Diagnosis || {' | '.join(structures)} || Colors ||\n"
        "|| IMD901 ||  || 1 || 0 | T | A | A | A | A || 3 ||\n"
        "|| IMD902 ||  || 2 || 2 | AT | T | P | A | P || 1  5 ||\n\nLegends\n"
    )
    pd.testing.assert_frame_equal(rows := load_dataset(str(tmp_path), "").rows, from_workbook)
    assert list(rows.label) == ["nevus", "melanoma"] and list(rows["concept:Blue-grey"]) == [0, 1]
    assert rows["mask"][0].endswith("IMD901_lesion.bmp")

    text = (table := tmp_path / "PH2_dataset.txt").read_text()
    table.write_text(text.replace("0 | T | A | A | A | A || 3", "  | ? | A | A | A | A ||  "))
    unknown = load_dataset(str(tmp_path), "").rows.iloc[0].isna()
    assert unknown[["concept:Asymmetry", "concept:Atypical network", "concept:Black"]].all()
    assert not unknown["concept:Streaks"]
    table.write_text(text.replace("||  || 2 ||", "||  ||   ||"))
    with pytest.raises(UserError, match="'IMD902' no clinical diagnosis"):
        load_dataset(str(tmp_path), "")


@pytest.mark.parametrize(("own", "suffix"), [("", ".csv"), (".csv", ".csv"), (".tab", ".tab")])
def test_ham10000_as_dataverse_ships_it_with_the_test_tables_of_isic(tmp_path, own, suffix):
    noise_image(tmp_path / "HAM10000_images_part_1" / "ISIC_1.jpg")
    noise_image(tmp_path / "ISIC2018_Task3_Test_Images" / "ISIC_2.jpg")
    tables = {
        f"HAM10000_metadata{own}": "lesion_id,image_id,dx\nHAM_1,ISIC_1,mel\n",
        f"ISIC2018_Task3_Test_GroundTruth{suffix}": "lesion_id,image_id,dx\nHAMTEST_1,ISIC_2,nv\n",
        f"ISIC2018_Task3_Test_NatureMedicine_AI_Interaction_Benefit{suffix}": "image_id,modality\nISIC_2,a\n",
    }
    for name, text in tables.items():
        (tmp_path / name).write_text(text.replace(",", "\t") if suffix == ".tab" else text)
    dataset = load_dataset(str(tmp_path), "")
    assert dataset.rows[["id", "label", "failure"]].to_numpy().tolist() == [["ISIC_1", "mel", ""]]
    assert "--dataset isic2018" in dataset.notes[-1]
