import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import logit
from sklearn.datasets import load_sample_image
from support import conceptray as command

import conceptray
from benchmarks.maps import compare, drawn_regions
from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.io.errors import UserError
from conceptray.methods.grounded.maps import patch_shares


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
    labelled = {
        own.concept: move for own, move in zip(cases[0].findings, moves, strict=True) if own.source == "labelled"
    }
    assert max(labelled, key=lambda name: abs(labelled[name])) == concept and labelled[concept] > 0.5


def test_a_correction_is_further_evidence(model, lesions):
    before = model.explain(image := lesions.parent / "images" / "demo_0000.jpg")
    finding = next(f for f in before.findings if f.concept == "Blue area")
    after = model.intervene(image, {"blue AREA": 1})
    assert after.score - before.score == pytest.approx(finding.evidence_weight * (1 - finding.value))
    assert finding.evidence_weight > 0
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


def test_a_map_lies_on_its_concept_and_a_concept_with_no_place_has_none(demo_run, model, tmp_path):
    means = compare(demo_run.output, drawn_regions(tmp_path, 3)).drop(columns="concept").mean()
    assert means["map"] > 0.9 > max(means["centred blob"], means["shuffled"])
    image, mask = draw_lesion(Traits(blue=0.9), 9000)
    image.save(tmp_path / "case.png")
    case, mask = model.explain(tmp_path / "case.png"), np.asarray(mask)
    assert case.lesion.dtype == bool and 2 * (case.lesion & mask).sum() / (case.lesion.sum() + mask.sum()) > 0.9
    assert case.where("Blue-grey").shape == mask.shape and case.where("Asymmetry") is None


def test_the_patches_shares_add_up_to_the_detectors_logit(model, lesions):
    reader, scorer = model._explainer.reader, model.model.scorer
    picture = reader.picture(str(lesions.parent / "images" / "demo_0001.jpg"))
    features, (weights, mean) = reader.features([picture]), scorer.layer_weights(0)
    of_the_patches = sum(grid.sum() for grid in patch_shares(reader.tokens(picture), weights, mean))
    without_a_place = (features.layers[0] - mean)[:512] @ weights[:512] + scorer.detectors.intercepts[0]
    assert of_the_patches + without_a_place == pytest.approx(logit(scorer.concepts(features)[0, 0]), abs=0.15)


def test_a_lesion_is_seen_at_the_edge_and_turned_or_else_gets_no_decision(demo_run, model, tmp_path):
    image, _ = draw_lesion(Traits(0.9, 0.9, 0.9, 0.9, 0.2), 9001)
    pixels = np.asarray(image)
    skin = np.tile(np.hstack([pixels[:, :-31:-1], pixels[:, -30:]]), (1, 5, 1))
    wide = Image.fromarray(np.hstack([pixels[:, 70:], skin]))
    for name, version in {"upright": image, "turned": image.rotate(90, expand=True), "wide": wide}.items():
        version.save(tmp_path / f"{name}.png")
    upright, turned, at_the_edge = model.explain_all([tmp_path / f"{own}.png" for own in ("upright", "turned", "wide")])
    assert upright.decision == turned.decision == at_the_edge.decision == "melanoma"
    assert turned.score == pytest.approx(upright.score, abs=0.3)
    assert (
        conceptray.load(demo_run.output, "projection").explain(tmp_path / "wide.png").decision.startswith("no decision")
    )


def test_a_run_embedded_in_fp32_is_not_scored_in_int8(demo_run, lesions, tmp_path):
    run = shutil.copytree(demo_run.output, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    record["backbones"][0]["numbers"] = "float32 on cpu"
    (run / "run.json").write_text(json.dumps(record))
    image = lesions.parent / pd.read_csv(lesions).image[0]
    model = conceptray.load(run)
    score = model.score(pd.DataFrame({"image": [str(image)]}), store=tmp_path / "store").score.item()
    assert "int8" not in pd.read_parquet(next((tmp_path / "store" / "lesions").iterdir())).numbers.item()
    assert model.explain(image).score == pytest.approx(score, abs=1e-4)
