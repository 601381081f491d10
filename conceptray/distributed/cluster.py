"""Joins or starts Ray when it is first needed, and finds out what the cluster can offer."""

import logging
import os
import secrets
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from conceptray.distributed.machines import (
    NodeKind,
    alive,
    autoscaler_config,
    is_on_network_disk,
    node_kinds,
    with_cpus,
    with_gpus,
)
from conceptray.embedding.store import Store
from conceptray.io import files, terminal
from conceptray.io.errors import UserError

QUIET = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_SCHEDULER_EVENTS": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # Each checkpoint waits for the next check.
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
LOCAL = {
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
CLOUDS = ("aws", "azure", "gcp")
HEAD = "node:__internal_head__"
NODE_PATIENCE = 1200  # Seconds to wait for the autoscaler to deliver a machine.


class Cluster(ExitStack):
    """A run that finds all its work done never starts Ray."""

    def __init__(self, store: Store, locations: list[str], cpus: int | None = None, gpus: int | None = None):
        super().__init__()
        self.store, self.local_cpus, self.kinds = store, cpus, list[NodeKind]()
        self.wanted_gpus, self.has_dashboard = gpus, False
        self.owner = threading.current_thread()
        self.local_paths = [uri for uri in (store.marker, *locations) if not files.is_s3(uri)]

    def connect(self) -> list[NodeKind]:
        if self.kinds:
            return self.kinds
        if threading.current_thread() is not self.owner:  # A background fit must not restart Ray as the job ends.
            raise UserError("The job has ended.")
        joining = os.environ.get("RAY_ADDRESS", "local") != "local"
        self.enter_context(_environment(QUIET))
        with terminal.stage("Joining the Ray cluster" if joining else "Starting Ray"):
            import ray
            from ray.util.annotations import RayDeprecationWarning

            self.enter_context(_ignoring(module=r"ray\b"))
            self.enter_context(_ignoring(category=RayDeprecationWarning))
            if ray.is_initialized():  # It is the user's, and stays up.
                joining = True
            else:
                self.callback(logging.getLogger("ray").setLevel, logging.getLogger("ray").level)
                options = {"log_to_driver": False, "logging_level": logging.CRITICAL}
                if joining:
                    self.has_dashboard = bool(ray.init(**options).dashboard_url)
                else:
                    self._start_locally(options)
                self.callback(ray.shutdown)
            self.callback(setattr, self, "kinds", [])
            config = autoscaler_config() if joining else {}
            kinds = node_kinds(config or {})
            kinds = with_cpus(kinds, self.local_cpus, limits_known=config is not None)
            self.kinds = with_gpus(kinds, self.wanted_gpus, limits_known=config is not None)
            in_cloud = config and config.get("provider", {}).get("type") in CLOUDS and any(k.rented for k in kinds)
            for path in self.local_paths if in_cloud else ():  # Before a machine is rented in vain.
                if not is_on_network_disk(path):
                    raise _unshared(path)
            if not any(kind.cpus for kind in self.kinds):
                raise UserError("The Ray cluster has no CPUs for work and can't grow any. Add a node with CPUs.")
            self._check_local_paths()
        return self.kinds

    def room_for_fits(self) -> tuple[dict[str, float], int]:
        """What one fit asks for, and how many fit at once. No GPU machine is rented for fits if another can do them."""
        kinds = self.connect()
        for_fits = [kind for kind in kinds if kind.cpus and not (kind.gpus and kind.rented)]
        head = next((node for node in alive() if HEAD in node), {})
        if head.get("CPU") and len(for_fits) == 1 < len(kinds):
            return {"CPU": 1, HEAD: 0.001}, int(head["CPU"])
        self.wait_for({"CPU": 1})
        return {"CPU": 1}, sum(kind.cpus * kind.count for kind in for_fits or kinds)

    def share_of_a_node(self, jobs: int) -> tuple[dict[str, float], int]:
        """Where each of so many jobs may run, and the cores that it can have to itself."""
        resources, places = self.room_for_fits()
        smallest = min(kind.cpus for kind in self.kinds if kind.cpus)
        where = {name: need for name, need in resources.items() if name != "CPU"}
        return where, max(min(places // jobs, smallest), 1)

    def let_trials_wait(self, count: int) -> None:
        """The autoscaler sees only the trials that wait for a place, and Tune lets few wait by default."""
        self.enter_context(_environment({"TUNE_MAX_PENDING_TRIALS_PG": str(count)}))

    def silence(self, *loggers: str) -> None:
        """Ray's libraries set up their own console handlers on import. Their log files are left alone."""
        for name in ("ray", *loggers):
            for handler in logging.getLogger(name).handlers:
                if "File" not in type(handler).__name__:
                    self.callback(handler.setLevel, handler.level)
                    handler.setLevel(logging.CRITICAL + 1)

    def data_context(self) -> Any:
        """A quiet copy of Ray Data's settings, in force until the job ends."""
        from ray.data import DataContext

        self.silence("ray.data")
        context = DataContext.get_current().copy()
        context.enable_progress_bars = context.print_on_execution_start = False
        self.enter_context(DataContext.current(context))
        return context

    def wait_for(self, resources: dict[str, float]) -> None:
        """Ray would wait for ever for a machine that the cloud never delivers."""
        import ray

        if not any(all(node.get(name, 0) >= need for name, need in resources.items()) for node in alive()):
            with terminal.stage("Waiting for the autoscaler to start a worker"):
                group = ray.util.placement_group([resources])
                delivered = group.wait(NODE_PATIENCE)
                ray.util.remove_placement_group(group)
            if not delivered:
                raise UserError(
                    f"No node with {resources} came within {NODE_PATIENCE} s. `ray status` shows why; "
                    "the usual causes are the cloud quota and a lack of spot capacity."
                )
            self._check_local_paths()

    def _check_local_paths(self) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = ray.get_runtime_context().get_node_id()
        others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
        if not self.local_paths or not others:
            return
        check = ray.remote(num_cpus=0)(lambda paths: [path for path in paths if not os.path.exists(path)])
        places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in others]
        # Only a shared disk shows a file made just now.
        with ExitStack() as stack:
            paths = list(self.local_paths)
            if not files.is_s3(self.store.root):
                paths.append(stack.enter_context(tempfile.NamedTemporaryFile(dir=self.store.root, prefix=".")).name)
            for unseen in ray.get([check.options(scheduling_strategy=place).remote(paths) for place in places]):
                if unseen:
                    raise _unshared(unseen[0])

    def _start_locally(self, options: dict[str, Any]) -> None:
        """Ray asks cloud metadata addresses about the machine unless HOME holds a cluster file.

        Its processes therefore get a HOME of links to the real one, plus that file.
        """
        import ray
        from ray._private import ray_constants

        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="conceptray-")))
        (Path.home() / ".cache").mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        for entry in Path.home().iterdir():
            if not (home / entry.name).exists():
                (home / entry.name).symlink_to(entry)
        # Ray won't write its token through a link, and keeps the first that it reads for as long as the process lives.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        self.enter_context(_environment(LOCAL))
        # Ray read this setting when it was imported, which may have been before now.
        self.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        search_path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        with _environment({"HOME": str(home), "PYTHONPATH": os.pathsep.join(search_path)}):
            ray.init("local", num_cpus=self.local_cpus, include_dashboard=False, **options)


def _unshared(path: str) -> UserError:
    return UserError(
        f"Other nodes of the cluster can't see {path}. Put the dataset, masks and --store on S3 "
        "(`aws s3 sync FOLDER s3://BUCKET/PREFIX`) or on a disk that all nodes mount."
    )


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def _ignoring(**which: Any) -> Iterator[None]:
    """Unlike `catch_warnings`, it keeps the filters that modules add as they are imported meanwhile."""
    warnings.filterwarnings("ignore", **which)
    added = warnings.filters[0]
    try:
        yield
    finally:
        warnings.filters = [own for own in warnings.filters if own is not added]
