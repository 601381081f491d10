"""Ray tasks: read each backbone's features once, and do the work that a fold's trials share."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from conceptray.distributed.cluster import Cluster
from conceptray.distributed.machines import lost_nodes
from conceptray.distributed.recovery import until_stored
from conceptray.distributed.shipping import Shipped, ship
from conceptray.embedding.features import Window
from conceptray.io import terminal
from conceptray.methods.trial import Assignment, Task, prepare_tasks

if TYPE_CHECKING:
    from ray import ObjectRef

TaskName = tuple[str, int, str]  # A backbone, a fold and a method.
# Ray's object store holds one copy for all of a node's workers. The methods of a fold share theirs.
Prepared = dict[TaskName, "ObjectRef[dict[str, Task]]"]


class Preparation:
    """Prepares each assignment once, and again if its node is lost. Several threads may ask.

    Ray is not left to rebuild a lost result: the fits that wait for it would hold the CPUs that the rebuilding needs.
    """

    def __init__(
        self, cluster: Cluster, assignments: dict[TaskName, Assignment], windows: Callable[[str, str], list[Window]]
    ):
        """`windows` locates the features of a backbone and a method."""
        self.cluster, self.assignments, self.windows = cluster, assignments, windows
        self.prepared: Prepared = {}
        self.nodes: dict[TaskName, str] = {}
        self.lock = threading.Lock()

    def __call__(self, names: Iterable[TaskName], after_setback: bool = False) -> Prepared:
        wanted = dict.fromkeys(names)
        with self.lock:
            if after_setback:
                lost = lost_nodes({*self.nodes.values()})
                self.nodes = {name: node for name, node in self.nodes.items() if node not in lost}
            if missing := [name for name in wanted if name not in self.nodes]:
                self._prepare_on_workers(missing)
            return {name: self.prepared[name] for name in wanted}

    def _prepare_on_workers(self, missing: list[TaskName]) -> None:
        # The tasks that have the same features and fold are prepared together.
        jobs: dict[tuple[str, int], list[TaskName]] = defaultdict(list)
        for backbone, fold, method in missing:
            features = self.assignments[backbone, fold, method].inputs.images.features
            jobs[features.key, fold].append((backbone, fold, method))
        self.cluster.connect()

        def left() -> list[tuple[str, int]]:
            return [job for job, names in jobs.items() if names[0] not in self.nodes]

        def attempt(work: list[tuple[str, int]], setbacks: int) -> None:
            import ray

            resources, cpus = self.cluster.share_of_a_node(len(work))
            read = ray.remote(num_cpus=1, resources=resources)(_read)
            prepare = ray.remote(num_cpus=cpus, resources=resources, num_returns=2, max_retries=0)(_prepare)
            stored, pending = {}, {}
            for features, fold in work:
                names = jobs[features, fold]
                if features not in stored:
                    backbone, _, method = names[0]
                    stored[features] = [read.remote(window) for window in self.windows(backbone, method)]
                shipped = ship([self.assignments[name] for name in names])
                pending[features, fold] = prepare.remote(shipped, stored[features], cpus, stored[features][0])
            del stored  # So that Ray can free the features as soon as they have been used.
            for job, (tasks, receipt) in pending.items():
                node = ray.get(receipt)  # Waits and raises, without bringing the arrays here.
                self.prepared |= dict.fromkeys(jobs[job], tasks)
                self.nodes |= dict.fromkeys(jobs[job], node)
                advance(1)

        with terminal.stage("Preparing features and concept detectors", len(jobs)) as advance:
            until_stored("Preparing", left(), attempt, left)


def _read(window: Window) -> object:
    return window()


def _prepare(shipped: Shipped, stored: list["ObjectRef"], cpus: int, _: object) -> tuple[dict[str, Task], str]:
    """The first window is also passed by itself, so that Ray starts this task once it is read, and beside it."""
    import ray
    from threadpoolctl import threadpool_limits

    assignments: list[Assignment] = shipped.open()
    images = assignments[0].inputs.images
    images = replace(images, features=replace(images.features, windows=[partial(ray.get, ref) for ref in stored]))
    with threadpool_limits(cpus):
        tasks = prepare_tasks([replace(own, inputs=replace(own.inputs, images=images)) for own in assignments])
    return tasks, ray.get_runtime_context().get_node_id()
