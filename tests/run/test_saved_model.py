import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from support import conceptray as command

import conceptray
from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.io.errors import UserError


@pytest.fixture(scope="module")
def model(demo_run):
    return conceptray.load(demo_run.output)


@pytest.mark.parametrize(("method", "strategy"), [("grounded", "grounded"), ("projection", "cbm")])
def test_it_gives_the_score_that_the_run_stored(demo_run, tmp_path, method, strategy):
    trial = json.loads(Path(demo_run.output, f"models/{method}_ViT-B-32/model.json").read_text())["trial"]
    stored = demo_run.table("predictions.parquet")
    stored = stored[(stored.trial == trial) & (stored.strategy == strategy)][:3]
    images = [f"{demo_run.store}/demo-1/{id_}" for id_ in stored.id]
    cases = json.loads(
        command("explain", demo_run.output, *images, "--method", method, "--output", tmp_path, "--json").stdout
    )
    for case, row in zip(cases, stored.itertuples(), strict=True):
        assert (case["score"], case["probability"]) == pytest.approx((row.score, row.probability), abs=1e-4)
        assert case["predicted"] == row.predicted
        assert case["score"] == pytest.approx(
            case["base"] + sum(c["contribution"] for c in case["concepts"]), abs=1e-12
        )
        assert ("one direction" in " ".join(case["cautions"])) == (method == "projection")
    assert len(list(tmp_path.glob("*.png"))) == len(list(tmp_path.glob("*.json"))) == 3


@pytest.mark.parametrize(
    ("trait", "concept"),
    [("asymmetry", "Asymmetry"), ("ragged_border", "Ragged border"), ("blue", "Blue area"), ("black", "Black area")],
)
def test_changing_one_drawn_property_moves_its_own_concept_most(model, tmp_path, trait, concept):
    paths = [tmp_path / f"{number}.jpg" for number in range(16)]
    for number, path in enumerate(paths):
        draw_lesion(replace(Traits(), **{trait: 0.9 * (number % 2)}), 9000 + number // 2)[0].save(path, quality=90)
    cases = model.explain_all(paths)
    values = np.array([[finding.value for finding in case.findings] for case in cases])
    moves = (values[1::2] - values[::2]).mean(0)
    assert cases[0].findings[np.abs(moves).argmax()].concept == concept and moves.max() > 0.5


def test_a_correction_moves_the_score_by_its_weight(model, lesions):
    before = model.explain(image := lesions.parent / "images" / "demo_0000.jpg")
    finding = next(f for f in before.findings if f.concept == "Blue area")
    after = model.intervene(image, {"blue AREA": 1})
    assert after.score - before.score == pytest.approx(finding.weight * (1 - finding.value))
    assert model.predict([image])[0] == pytest.approx(before.probability)
    for bad in ({"Freckles": 1}, {"Blue area": 2}):
        with pytest.raises(UserError):
            before.intervene(bad)


def test_images_unlike_the_training_set_get_no_decision(model, tmp_path):
    Image.fromarray(load_sample_image("china.jpg")).save(photo := tmp_path / "photo.jpg")
    Image.new("RGB", (300, 200), "white").save(blank := tmp_path / "blank.png")
    assert all(case.decision.startswith("no decision") for case in model.explain_all([photo, blank]))
    assert np.isnan(model.predict([photo])).all()


def test_a_model_is_json_and_safetensors_and_a_newer_one_is_refused(demo_run, tmp_path):
    run = shutil.copytree(demo_run.output, tmp_path / "run")
    assert {path.suffix for path in run.glob("models/*/*")} == {".json", ".safetensors"}
    for name in ("models/grounded_ViT-B-32/model.json", "run.json"):
        (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | {"format": 99}))
        with pytest.raises(UserError, match="format 99"):
            conceptray.load(run)


@pytest.mark.parametrize(("marked", "expected"), [(True, "ViT-B-32"), (False, "rival")])
def test_it_takes_the_runs_default_model_or_in_an_older_run_the_best_auc(demo_run, tmp_path, marked, expected):
    run = shutil.copytree(demo_run.output, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    (own,) = [entry for entry in record["models"] if entry["method"] == "grounded"]
    card = shutil.copytree(run / own["folder"], run / "models" / "rival") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"backbone": "rival"}))
    rival = own | {"folder": "models/rival", "backbone": "rival", "validation_auc": 1.0, "default": False}
    record["models"] = [own | {"validation_auc": 0.9}, rival]
    for entry in [] if marked else record["models"]:
        del entry["default"]
    (run / "run.json").write_text(json.dumps(record))
    assert conceptray.load(run).card.backbone == expected
