import json
import shutil

import numpy as np
import pandas as pd
from PIL import Image
from support import conceptray

from conceptray.config import Config
from conceptray.data.audit import components, leaked_rows, links
from conceptray.data.readers.load import load_dataset
from conceptray.data.readers.split_files import apply_split_files
from conceptray.data.splits import make_folds
from conceptray.embedding.store import Store
from conceptray.run.auditing import read_and_audit
from conceptray.run.opening import open_study


def audit(*arguments):
    return json.loads(conceptray("audit", "--json", *arguments).stdout)


def test_a_renamed_resized_recoded_copy_is_found_and_kept_with_its_original(lesions, tmp_path):
    data = shutil.copytree(lesions.parent, tmp_path / "data")
    table = pd.read_csv(data / "lesions.csv")
    for row in range(10):
        Image.open(data / table.image[row]).resize((200, 150)).save(data / f"copy{row}.jpg", quality=60)
    copies = table[:10].assign(image=[f"copy{row}.jpg" for row in range(10)])
    pd.concat([table, copies]).to_csv(data / "lesions.csv")
    ours = audit("--dataset", data)
    assert {frozenset(pair) for pair in ours["duplicates"]} == {
        *map(frozenset, zip(copies.image, table.image, strict=False))
    }
    assert ours["leaked_images"] == 0
    pd.concat([table.assign(split="train"), copies.assign(split="test")]).to_csv(data / "lesions.csv")
    assert audit("--dataset", data)["leaked_images"] == 10
    pd.read_csv(data / "lesions.csv").assign(lesion=range(130)).to_csv(data / "lesions.csv")
    assert audit("--dataset", data)["suspected_leaks"] == 10
    copies.to_csv(data / "copies.csv")
    assert audit("--dataset", lesions, "--external", data / "copies.csv")["leaked_by_split"]["external"] > 0


def test_jpeg_quality_as_a_shortcut(lesions, tmp_path):
    for row in pd.read_csv(lesions).itertuples():
        (tmp_path / row.label).mkdir(exist_ok=True)
        Image.open(lesions.parent / row.image).save(
            tmp_path / row.label / f"{row.Index}.jpg", quality=70 + 20 * (row.label == "nevus")
        )
    assert audit("--dataset", tmp_path)["shortcuts"] == {"image size": 0.5, "JPEG quality": 1.0}
    assert "JPEG quality alone predicts" in conceptray("audit", "--dataset", tmp_path).stdout


def test_a_lenders_copy_of_a_held_out_lesion_teaches_nothing(lesions, tmp_path):
    table = pd.read_csv(lesions).assign(lesion=[f"HAM_{row}" for row in range(120)])
    table = table.assign(image=f"{lesions.parent}/" + table.image)
    for name in ("main", "lender"):
        table.to_csv(tmp_path / f"{name}.csv")
    config = Config(
        dataset=str(tmp_path / "main.csv"), concepts_from=[str(tmp_path / "lender.csv")], store=str(tmp_path)
    )
    study = read_and_audit(open_study(config), Store(config.store))
    teaching = study.concept_rows(fold := study.folds[0])[0]
    assert (study.rows.role[teaching] == "concepts").any()
    assert not {*study.rows.image[teaching]} & {*study.rows.image[fold.test]}


def test_a_lender_teaches_nothing_of_a_held_out_patient_and_examines_nothing_that_taught(lesions, tmp_path):
    table = pd.read_csv(lesions).assign(patient=np.arange(120) % 40)
    table = table.assign(image=f"{lesions.parent}/" + table.image)
    table[:40].to_csv(tmp_path / "main.csv")
    table[40:].assign(split=["train"] * 20 + ["test"] * 60).to_csv(tmp_path / "lender.csv")
    config = Config(
        dataset=str(tmp_path / "main.csv"), concepts_from=[str(tmp_path / "lender.csv")], store=str(tmp_path)
    )
    study = read_and_audit(open_study(config), Store(config.store))
    teaching, examining = (
        study.rows.iloc[part].query("role == 'concepts'") for part in study.concept_rows(study.folds[0])
    )
    assert len(teaching) and len(examining) and "are not used" in study.notes[-1]
    assert not {*teaching.patient} & {*study.rows.patient[study.folds[0].test], *examining.patient}


def test_it_says_what_it_could_not_check_and_takes_a_benchmarks_options(lesions, tmp_path):
    notes = audit("--dataset", lesions, "--seeds", 3, "--max-failed", 0, "--concept-columns", "synthetic")["notes"]
    assert any("no lesion or patient ids" in note and "could not be checked" in note for note in notes)
    table = pd.read_csv(lesions).assign(image=lambda rows: f"{lesions.parent}/" + rows.image, MRN=np.arange(120) // 2)
    table.to_csv(tmp_path / "cases.csv")
    found = audit("--dataset", tmp_path / "cases.csv")
    assert found["groups"] == 60 and not found["notes"]


def test_the_authors_isic_splits_leak_775_validation_images(shared):
    dataset = load_dataset(str(shared / "isic2018-tables"), "")
    apply_split_files(dataset, str(shared / "paper" / "splits" / "ISIC_2018"))
    rows = dataset.rows.assign(dataset="", positive=dataset.rows.label == "MEL")
    rows["group"] = components(len(rows), *links(rows, np.empty((0, 2), int)).values())
    (fold,) = make_folds(rows, dataset.layout)
    assert [(len(part), rows.positive[part].sum()) for part in fold.parts().values()] == [
        (8012, 890),
        (2003, 223),
        (1511, 171),
    ]
    assert len(leaked_rows(rows.group.to_numpy(), fold, fold.test[:0])["validation"]) == 775
