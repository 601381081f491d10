import json
import os
import re
import shutil
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
import ray
import yaml
from servers import RayCluster, free_port
from support import ROOT, Job, conceptray, descendants, upload, wait_until

from conceptray.data.readers.demo import write_demo
from conceptray.distributed.cluster import Cluster
from conceptray.distributed.embed import Pool, plan_pool
from conceptray.distributed.machines import NodeKind, node_kinds, with_gpus
from conceptray.embedding.store import Store
from conceptray.io import files
from conceptray.io.errors import UserError

SMALL = ("--train-sizes", "all", "--seeds", 0, "--epochs", 5, "--learning-rates", 0.001)


def test_the_pool_fits_the_machines():
    laptop, gpus = NodeKind(10, 0, 1), NodeKind(16, 1, 8, rented=True)
    assert plan_pool([NodeKind(1, 0, 1)], "auto") == Pool(1, 0, 1)
    assert plan_pool([laptop], "auto") == Pool(3, 0, 3)
    assert plan_pool([laptop, gpus], "auto") == Pool(4, 0.25, 32)
    assert plan_pool([laptop, gpus], "cpu").gpus == 0
    with pytest.raises(UserError, match="can't grow one"):
        plan_pool([laptop], "gpu")


def test_gpus_stands_for_unseen_machines_or_picks_among_known_ones():
    head, gpus = NodeKind(4, 0, 1), NodeKind(2, 1, 8, rented=True)
    assert plan_pool(with_gpus([head], 3, limits_known=False), "auto") == Pool(4, 1, 3)
    assert plan_pool(with_gpus([head, gpus], 3, limits_known=True), "auto") == Pool(2, 1, 3)
    assert plan_pool(with_gpus([head, gpus], 99, limits_known=True), "auto").size == 8


def test_cluster_yaml_passes_rays_schema_and_is_closed_to_the_world():
    config = yaml.safe_load(text := (ROOT / "cluster.yaml").read_text())
    jsonschema.validate(config, json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text()))
    assert (
        "0.0.0.0" not in text
        and "latest" not in text
        and ray.__version__.rpartition(".")[0] in config["docker"]["image"]
    )
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in config["available_node_types"].values())
    assert plan_pool(node_kinds(config), "auto") == Pool(4, 0.25, 32)
    workers = [kind for name, kind in config["available_node_types"].items() if name != config["head_node_type"]]
    assert all(kind["min_workers"] == 0 and kind["node_config"]["IamInstanceProfile"] for kind in workers)


@pytest.mark.drill
def test_the_whole_job_on_s3_across_three_nodes_with_pretend_gpus(s3, tmp_path):
    write_demo(str(tmp_path / "data" / "cases.csv"), 600)  # Three chunks: more than one actor takes at once.
    upload(tmp_path / "data", f"{s3.uri}/data")
    with RayCluster("--num-cpus=0") as cluster:
        for _ in range(2):
            cluster.add_node(cpus=1, gpus=1)
        options = "--dataset", f"{s3.uri}/data", "--train-workers", 2, *SMALL
        job = Job(s3.uri, *options, env={"RAY_ADDRESS": cluster.address}).run()
    assert "on 2 node(s)" in job.log
    assert job.stored_ids() == [f"images/demo_{number:04}.jpg" for number in range(600)]
    assert job.table("summary.csv").auc.max() > 0.85
    written = job.log.encode() + b"".join(files.read(f"{job.output}/{name}") for name in files.listing(job.output))
    assert b"<html" in written and b"conceptray-test" not in written
    explained = conceptray("explain", job.output, f"{s3.uri}/data/images/demo_0000.jpg", "--output", f"{s3.uri}/cases")
    assert "probability" in explained.stdout and len(files.listing(f"{s3.uri}/cases")) == 2


def test_an_unshared_path_and_a_gpu_that_cannot_come_are_refused(lesions, tmp_path, monkeypatch):
    with RayCluster("--num-cpus=0") as nodes:
        nodes.add_node(cpus=1)
        monkeypatch.setenv("RAY_ADDRESS", nodes.address)
        # This file exists for the driver alone, like one on a disk that is not shared.
        private = f"/proc/self/task/{os.getpid()}"
        with Cluster(Store.open(str(tmp_path)), [private]) as cluster, pytest.raises(UserError, match="aws s3 sync"):
            cluster.connect()
        refused = conceptray("embed", "--dataset", lesions, "--gpus", 2, "--store", tmp_path, check=False)
        assert "has none and can't grow one" in refused.stderr
        rented = yaml.safe_load((ROOT / "cluster.yaml").read_text())
        monkeypatch.setattr("conceptray.distributed.cluster.autoscaler_config", lambda: rented)
        with Cluster(Store.open(str(tmp_path)), []) as cluster, pytest.raises(UserError, match=r"can't see .*store"):
            cluster.connect()


def autoscaling(tmp_path, head_cpus, worker):
    kinds = {"ray.head.default": ({"CPU": head_cpus}, 0), "worker": (worker, 2)}
    config = {
        "cluster_name": "fake",
        "max_workers": 2,
        "provider": {
            "type": "fake_multinode",
            "gcs_address": (address := f"127.0.0.1:{free_port()}"),
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "available_node_types": {
            name: {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}
            for name, (resources, most) in kinds.items()
        },
        "head_node_type": "ray.head.default",
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 0.1,
        "auth": {},
        "docker": {},
        "file_mounts": {},
    }
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    config |= {f"{name}_commands": [] for name in commands} | {"cluster_synced_files": []}
    (path := tmp_path / "fake.yaml").write_text(yaml.safe_dump(config))
    env = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "0", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    return RayCluster(f"--num-cpus={head_cpus}", f"--autoscaling-config={path}", env=env, address=address)


@pytest.mark.drill
def test_a_sweep_alone_grows_the_cluster_and_gives_one_machines_results(demo_run, tmp_path):
    store = shutil.copytree(demo_run.store, tmp_path / "store", ignore=shutil.ignore_patterns("trials"))
    with autoscaling(tmp_path, 0, {"CPU": 1}) as cluster:
        workers = lambda: len(descendants(cluster.head, "raylet/raylet")) - 1  # noqa: E731
        job = Job(tmp_path, store=store, env={"RAY_ADDRESS": cluster.address}).start()
        wait_until(lambda: workers() == 2 or job.process.poll() is not None)
        assert workers() == 2 and "Embedded 0 images" in job.finish().log
        wait_until(lambda: workers() == 0, 200)
    pd.testing.assert_frame_equal(job.metrics(), demo_run.metrics(), atol=1e-3)


@pytest.mark.drill
def test_the_autoscaler_grows_from_zero_and_shrinks(tmp_path):
    with autoscaling(tmp_path, 1, {"CPU": 1, "GPU": 1}) as cluster:
        workers = lambda: len(descendants(cluster.head, "raylet/raylet")) - 1  # noqa: E731
        assert workers() == 0
        job = Job(tmp_path, *SMALL, env={"RAY_ADDRESS": cluster.address}).start()
        wait_until(lambda: workers() > 0 or job.process.poll() is not None, 90)
        assert re.search(r"Waiting for the autoscaler.*done", job.finish().log)
        wait_until(lambda: workers() == 0, 200)
    assert len(job.stored_ids()) == 400
