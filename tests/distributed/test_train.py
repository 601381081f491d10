import numpy as np
import pandas as pd
import pytest
import ray
from made_up import assignment_of, task_of
from support import conceptray

from conceptray.distributed.cluster import Cluster
from conceptray.distributed.train import train_trial
from conceptray.embedding.store import Store
from conceptray.evaluation.predictions import Trial
from conceptray.io.errors import UserError
from conceptray.methods.paper.projection import Projection
from conceptray.methods.stored import read_model
from conceptray.methods.trial import run_trial


def test_two_workers_match_one_and_the_trials_loop(tmp_path):
    task, uri = task_of(assignment_of(Projection())[0]), str(tmp_path / "outcome")
    with Cluster(Store.open(str(tmp_path)), [], cpus=2) as cluster:
        cluster.connect()
        tasks = ray.put({"projection": task})

        def shared(names, after_setback):
            return dict.fromkeys(names, tasks)

        # 65 rows leave a last batch of one, so that the second worker has no row in it.
        for size, workers in ((65, 2), (65, 1)):
            trial = Trial("b", "projection", size, 0, 0, 0.01, full=True)
            train_trial(cluster, trial, shared, uri, f"{size}-{workers}", workers)
            trained, swept = read_model(uri, Projection()), run_trial(trial, task)[0]
            np.testing.assert_allclose(trained.scorer.image_layer, swept.scorer.image_layer, atol=1e-5)
        with pytest.raises(UserError, match="the cluster has 2"):
            train_trial(cluster, trial, shared, uri, "three", 3)


@pytest.mark.drill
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
