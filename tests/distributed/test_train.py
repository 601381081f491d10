import numpy as np
import pandas as pd
import pytest
from support import conceptray

from conceptray.distributed.cluster import Cluster
from conceptray.distributed.train import train_projection
from conceptray.errors import UserError
from conceptray.methods.strategies import Prompts, unit
from conceptray.methods.task import Labels, Trial
from conceptray.methods.trial import Inputs, run_trial
from conceptray.store.outcomes import read_outcome
from conceptray.store.tables import Store


def test_two_workers_match_one_and_the_trials_loop(tmp_path):
    rng = np.random.default_rng(0)
    classes, words = rng.integers(0, 2, 130), unit(rng.normal(size=(3, 16))).astype(np.float32)
    prompts = Prompts(words[:2], words[2:], words, list(words[:, None]), np.array([False, True]), np.ones(3))
    images = unit(rng.normal(size=(130, 16)) + np.eye(16)[classes]).astype(np.float32)
    labels = Labels(classes, classes == 1, np.arange(130), np.arange(70), np.arange(70, 100))
    inputs = Inputs(
        labels, np.arange(100, 130), np.arange(100, 130), epochs=6, prompts=prompts, arrays={"embedding": images}
    )
    with Cluster(Store.open(str(tmp_path)), [], cpus=2) as cluster:
        shared = cluster.share(inputs)
        # 65 rows leave a last batch of one, so that the second worker has no row in it.
        for size, workers in ((64, 2), (65, 2), (65, 1)):
            trial = Trial("b", "projection", size, 0, 0, 0.01, full=True)
            train_projection(cluster, trial, shared, uri := str(tmp_path / "outcome"), f"{size}-{workers}", workers)
            np.testing.assert_allclose(
                read_outcome(uri).arrays["layer"], run_trial(trial, inputs).arrays["layer"], atol=1e-5
            )
        with pytest.raises(UserError, match="the cluster has 2"):
            train_projection(cluster, trial, shared, uri, "three", 3)


def test_a_segmenter_is_trained_and_then_masks_a_run_and_its_explanations(lesions, tmp_path):
    store = "--store", tmp_path / "store"
    trained = conceptray(
        "train-segmenter",
        "--dataset",
        lesions,
        "--output",
        tmp_path / "s",
        "--train-workers",
        2,
        "--epochs",
        25,
        *store,
    )
    assert float(trained.stdout.split()[2]) > 0.9
    options = "--methods", "grounded", "--train-sizes", "all", "--output", tmp_path / "run"
    conceptray("benchmark", "--dataset", lesions, "--masks", tmp_path / "s", *options, *store)
    (tmp_path / "s").unlink()
    stored = pd.read_parquet(tmp_path / "run" / "predictions.parquet").iloc[0]
    explained = conceptray("explain", tmp_path / "run", lesions.parent / stored.id, "--output", tmp_path)
    assert float(explained.stdout.splitlines()[1].split()[1]) == pytest.approx(stored.score, abs=2e-4)

    table = pd.read_csv(lesions).assign(image=lambda rows: f"{lesions.parent}/" + rows.image)
    table.assign(split=["train"] * 60 + ["test"] * 60).to_csv(other := tmp_path / "other-splits.csv")
    masks = "--masks", tmp_path / "run" / "models" / "segmenter.safetensors"
    refused = conceptray("benchmark", "--dataset", other, *masks, *store, "--output", tmp_path / "other", check=False)
    assert refused.returncode == 1 and "The segmenter was trained on" in refused.stderr
    refused = conceptray("train-segmenter", "--dataset", lesions, "--output", other, *store, check=False)
    assert "is not a segmenter" in refused.stderr and len(pd.read_csv(other)) == 120
