"""Every fault must end with the ids and the metrics of an undisturbed run."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
from servers import RayCluster
from support import Job, conceptray, descendants, end, upload, wait_until

from conceptray.data.readers.demo import write_demo
from conceptray.io import files

drill = pytest.mark.drill
STAGES = ["embeddings", "trials", "train"]  # The folders that Ray Data, Tune and Train write.
IMAGE_TABLES = ("embeddings", "lesions", "facts", "outlines", "measurements")
SWEEP = ("--methods", "projection", "probe", "--train-sizes", 20, "all", "--seeds", 0, 1, "--learning-rates", 1e-4)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_demo(str(table := tmp_path_factory.mktemp("data") / "cases.csv"), 800)
    pd.read_csv(table)[["image", "label"]].to_csv(table, index=False)
    return table


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    return Job(tmp_path_factory.mktemp("undisturbed"), "--dataset", data, *SWEEP).run()


@pytest.fixture
def job(data, undisturbed, tmp_path):
    """Its prompts are ready, which only saves time."""
    shutil.copytree(f"{undisturbed.store}/prompts", tmp_path / "store" / "prompts")
    return Job(tmp_path, "--dataset", data, *SWEEP)


def assert_same(job, undisturbed):
    assert job.stored_ids() == undisturbed.stored_ids() and job.table("failures.csv").empty
    pd.testing.assert_frame_equal(job.metrics(), undisturbed.metrics())


def stored(job, folder, count=1):
    def enough():
        assert job.process.poll() is None, job.finish().log
        return (
            sum(name.endswith((".parquet", ".safetensors")) for name in files.listing(f"{job.store}/{folder}")) >= count
        )

    wait_until(enough)


def reuse(undisturbed, job, *folders):
    for folder in folders:
        upload(Path(undisturbed.store, folder), f"{job.store}/{folder}")


def start_in(stage, job, undisturbed):
    if stage != "embeddings":
        reuse(undisturbed, job, *IMAGE_TABLES, "prompts")
    stored(job.start(), stage)


@drill
def test_an_actor_is_killed(job, undisturbed):
    reuse(undisturbed, job, "trials")
    stored(job.start(), "embeddings")
    end(descendants(job.process, "MapWorker"))
    assert "A worker was lost" in job.finish().log
    assert_same(job, undisturbed)


@drill
def test_files_in_the_store_are_cut_or_corrupted(job, undisturbed):
    reuse(undisturbed, job, *IMAGE_TABLES, "trials")
    first, second, *_ = sorted(Path(job.store).glob("embeddings/*/*"), key=lambda path: path.stat().st_size)
    first.write_bytes(first.read_bytes()[:5000])
    second.write_bytes(second.read_bytes()[:100_000] + b"oops" + second.read_bytes()[100_004:])
    for trial in Path(job.store).glob("trials/*"):
        trial.write_bytes(b"torn")
    assert job.run().log.count("is damaged") == 2
    assert_same(job, undisturbed)


@drill
def test_an_image_that_kills_its_worker_is_named(lesions, tmp_path):
    images = shutil.copytree(lesions.parent / "images", tmp_path / "images")
    (images / "demo_0007.jpg").write_bytes(b"crash")
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfrom PIL import Image\nreal = Image.open\n"
        "Image.open = lambda file, **options: os._exit(139) if file.getvalue() == b'crash' else real(file, **options)\n"
    )
    env = {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    done = conceptray("embed", "--dataset", images, "--store", tmp_path / "store", env=env)
    assert "demo_0007.jpg: decoding the file crashes the process" in done.stderr
    assert "119 are in the store and 1 failed" in done.stdout


@drill
@pytest.mark.parametrize("stage", STAGES)
def test_the_driver_is_killed(job, undisturbed, stage):
    start_in(stage, job, undisturbed)
    orphans = descendants(job.process)
    job.process.kill()
    try:
        assert job.process.wait() == -signal.SIGKILL and not Path(job.output, "results.csv").exists()
        assert_same(job.run(), undisturbed)
    finally:
        end(orphans)


@drill
def test_ray_trains_own_state_is_torn(job, undisturbed):
    start_in("train", job, undisturbed)
    (snapshot,) = wait_until(lambda: list(Path(job.store).glob("train/*/checkpoint_manager_snapshot.json")))
    end([*descendants(job.process), job.process])
    snapshot.write_text('{"torn')
    assert_same(job.run(), undisturbed)
    assert not files.listing(f"{job.store}/train")


@drill
@pytest.mark.parametrize("stage", STAGES)
def test_ctrl_c(job, undisturbed, stage):
    start_in(stage, job, undisturbed)
    os.killpg(job.process.pid, signal.SIGINT)
    assert "Run the same command again" in job.finish(check=False).log and job.process.returncode == 130
    assert_same(job.run(), undisturbed)


@drill
def test_the_only_worker_node_is_replaced_during_the_fits(job, undisturbed):
    with RayCluster("--num-cpus=0") as cluster:
        node = cluster.add_node(cpus=2)
        job.env["RAY_ADDRESS"] = cluster.address
        start_in("trials", job, undisturbed)
        cluster.kill(node)
        cluster.add_node(cpus=2)
        assert_same(job.finish(), undisturbed)


@drill
def test_a_node_is_removed_late_in_embedding(job, undisturbed):
    with RayCluster("--num-cpus=1") as cluster:
        node = cluster.add_node(cpus=1)
        job.env["RAY_ADDRESS"] = cluster.address
        stored(job.start(), "embeddings", 2)
        cluster.kill(node)
        assert_same(job.finish(), undisturbed)


@drill
@pytest.mark.parametrize("stage", STAGES)
def test_s3_is_down_for_20_seconds(s3, data, undisturbed, stage):
    upload(data.parent, f"{s3.uri}/data")
    start_in(stage, job := Job(s3.uri, "--dataset", f"{s3.uri}/data/cases.csv", *SWEEP), undisturbed)
    s3.down = True
    time.sleep(20)
    s3.down = False
    assert_same(job.finish(), undisturbed)


@drill
def test_the_disk_fills_and_is_freed(data, undisturbed, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        (tmp_path / "ballast").write_bytes(bytes(73 << 20))
        job = Job(tmp_path, "--dataset", data, *SWEEP).run(check=False)
        assert job.process.returncode == 1 and "No space left" in job.log and "Traceback" not in job.log
        (tmp_path / "ballast").unlink()
        assert_same(job.run(), undisturbed)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@drill
def test_two_jobs_share_a_store(job, data, undisturbed, tmp_path):
    stored(job.start(), "embeddings")
    other = Job(tmp_path / "other", "--dataset", data, *SWEEP, store=job.store).run()
    assert_same(job.finish(), undisturbed)
    assert_same(other, undisturbed)


@drill
def test_one_command_is_started_twice(job, data, undisturbed, tmp_path):
    reuse(undisturbed, job, *IMAGE_TABLES)
    for twin in [job.start(), Job(tmp_path, "--dataset", data, *SWEEP).start()]:
        twin.finish()
    assert_same(job, undisturbed)
