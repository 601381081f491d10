"""Ray tasks: read each backbone's features once, and do the work that a fold's trials share."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from conceptray.distributed.cluster import Cluster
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


def prepare_on_workers(
    cluster: Cluster, assignments: dict[TaskName, Assignment], windows: Callable[[str, str], list[Window]]
) -> Prepared:
    """`windows` locates the features of a backbone and a method."""
    # The tasks that have the same features and fold are prepared together.
    jobs: dict[tuple[str, int], list[TaskName]] = defaultdict(list)
    for (backbone, fold, method), assignment in assignments.items():
        jobs[assignment.inputs.images.features.key, fold].append((backbone, fold, method))
    prepared: Prepared = {}
    cluster.connect()

    def left() -> list[tuple[str, int]]:
        return [job for job, names in jobs.items() if names[0] not in prepared]

    def attempt(work: list[tuple[str, int]], setbacks: int) -> None:
        import ray

        resources, cpus = cluster.share_of_a_node(len(work))
        read = ray.remote(num_cpus=1, resources=resources)(_read)
        prepare = ray.remote(num_cpus=cpus, resources=resources, num_returns=2)(_prepare)
        stored, pending = {}, {}
        for features, fold in work:
            names = jobs[features, fold]
            if features not in stored:
                backbone, _, method = names[0]
                stored[features] = [read.remote(window) for window in windows(backbone, method)]
            shipped = ship([assignments[name] for name in names])
            pending[features, fold] = prepare.remote(shipped, stored[features], cpus, stored[features][0])
        del stored  # So that Ray can free the features as soon as they have been used.
        for job, (tasks, receipt) in pending.items():
            ray.get(receipt)  # Waits and raises, without bringing the arrays here.
            prepared.update(dict.fromkeys(jobs[job], tasks))
            advance(1)

    with terminal.stage("Preparing features and concept detectors", len(jobs)) as advance:
        until_stored("Preparing", left(), attempt, left)
    return prepared


def _read(window: Window) -> object:
    return window()


def _prepare(shipped: Shipped, stored: list["ObjectRef"], cpus: int, _: object) -> tuple[dict[str, Task], bool]:
    """The first window is also passed by itself, so that Ray starts this task once it is read, and beside it."""
    import ray
    from threadpoolctl import threadpool_limits

    assignments: list[Assignment] = shipped.open()
    images = assignments[0].inputs.images
    images = replace(images, features=replace(images.features, windows=[partial(ray.get, ref) for ref in stored]))
    with threadpool_limits(cpus):
        return prepare_tasks([replace(own, inputs=replace(own.inputs, images=images)) for own in assignments]), True
