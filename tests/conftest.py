import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Before anything imports Ray or an S3 client: by default both probe cloud metadata addresses.
HOME = Path(tempfile.mkdtemp(prefix="crt-"))
(HOME / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
for inherited in [name for name in os.environ if name.startswith(("AWS_", "RAY_", "CONCEPTRAY_"))]:
    del os.environ[inherited]
os.environ.update(
    HOME=str(HOME),
    PYTHONPATH=str(Path(__file__).parents[1]),
    RAY_AUTH_TOKEN=os.urandom(32).hex(),
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled",
    RAY_GRAFANA_HOST="DISABLED",
    GLOO_SOCKET_IFNAME="lo0" if os.uname().sysname == "Darwin" else "lo",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_ACCESS_KEY_ID="conceptray-test-key",
    AWS_SECRET_ACCESS_KEY="conceptray-test-secret",
    OMP_WAIT_POLICY="PASSIVE",  # Two test processes share the cores, so no thread may spin.
    OPENBLAS_THREAD_TIMEOUT="4",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_UPDATE_CHECK="1",
)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a slow fixture run in one process."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("demo" if "demo_run" in item.fixturenames else item.path.stem))


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.fixture(scope="session")
def shared():
    """Real images and the authors' files, which can't be part of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    """The table of 120 drawn lesions."""
    from conceptray.data.readers.demo import write_demo

    table = tmp_path_factory.mktemp("lesions") / "lesions.csv"
    write_demo(str(table), 120)
    return table


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The default job on the demo set, as a user starts it."""
    from support import Job

    return Job(tmp_path_factory.mktemp("demo")).run()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from servers import S3Server

    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new bucket behind a relay that can add delay or drop connections."""
    from servers import Relay

    with Relay(s3_server.port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.port}")
        relay.uri = f"s3://{s3_server.new_bucket()}"
        yield relay
