import json
import subprocess
import sys

import pandas as pd
import pytest
from support import ROOT, conceptray

from conceptray.cli import _parser, main


@pytest.fixture
def refusal(tmp_path):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(
                [
                    "benchmark",
                    "--store",
                    str(tmp_path / "store"),
                    "--output",
                    str(tmp_path / "run"),
                    *map(str, arguments),
                ]
            )
        assert not (tmp_path / "run").exists() and not (tmp_path / "store" / "embeddings").exists()
        return stop.value.code

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "/no/such/folder"], "does not exist"),
        (["--backbones", "ViT-Z-99"], "Unknown backbone 'ViT-Z-99'"),
        (["--train-sizes", "2"], "--train-sizes must be 4 or more"),
        (["--positive", "wart"], "has no class 'wart'"),
        (["--masks", "/no/such/masks"], "does not exist"),
        (["--vocabulary", "/no/such.toml"], "does not exist"),
        (["--dataset", "s3://key:secret@bucket/data"], "can't hold credentials"),
        (["--seeds", *range(300), "--learning-rates", *(n / 1000 for n in range(1, 100))], "limit of 50,000 trials"),
    ],
)
def test_bad_input_is_refused_before_any_work(refusal, lesions, arguments, message):
    assert message in refusal("--dataset", lesions, *arguments)


def test_an_empty_dataset(refusal, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "is empty" in refusal("--dataset", tmp_path / "empty")


def test_a_split_with_one_class_and_too_many_missing_images(refusal, lesions, tmp_path):
    table = pd.read_csv(lesions).assign(split="train")
    table["image"] = f"{lesions.parent}/" + table.image
    table.loc[table.index[table.label == "nevus"][:10], "split"] = "test"
    table.to_csv(path := tmp_path / "cases.csv")
    assert "The test split has 0 positive" in refusal("--dataset", path)
    table.loc[table.split == "test", "image"] += "-gone.jpg"
    table.to_csv(path)
    assert "10 of the 10 images of the test split can't be used" in refusal("--dataset", path)


def test_weights_that_cannot_be_downloaded(lesions, tmp_path):
    done = conceptray(
        "benchmark", "--dataset", lesions, env={"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}, check=False
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Can't download the weights of ViT-B-32" in done.stderr.splitlines()[-1]


def test_options_override_a_config_file(tmp_path):
    (path := tmp_path / "c.yaml").write_text("learning_rates: [1e-5]\ntrain_sizes: [10, all]\nseeds: [1]\n")
    values = _parser("benchmark").parse_args(["--config", str(path), "--seeds", "2", "3", "--positive", "1"])
    assert (values.learning_rates, values.train_sizes, values.seeds) == ([1e-5], [10, "all"], [2, 3])
    assert values.positive == ["1"]


@pytest.mark.parametrize("path", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda path: path.name)
def test_ready_made_configs_parse(path):
    assert _parser("benchmark").parse_args(["--config", str(path)]).train_sizes[-1] == "all"


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("cli", ["numpy", "torch", "ray"]),
        ("run.benchmark", ["torch", "ray"]),
        ("run.saved_model", ["ray", "open_clip", "jsonargparse"]),
    ],
)
def test_heavy_libraries_are_imported_late(module, absent):
    code = f"import sys, json, conceptray.{module}; print(json.dumps(list(sys.modules)))"
    assert not {*absent} & {*json.loads(subprocess.check_output([sys.executable, "-c", code]))}
