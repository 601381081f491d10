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
    cluster: Cluster, assignments: dict[TaskName, Assignment], windows: Callable[[str], list[Window]]
) -> Prepared:
    by_backbone: dict[str, dict[int, list[Assignment]]] = defaultdict(lambda: defaultdict(list))
    for (backbone, fold, _), assignment in assignments.items():
        by_backbone[backbone][fold].append(assignment)
    done: dict[tuple[str, int], ObjectRef] = {}
    cluster.connect()

    def left() -> list[str]:
        return [name for name, folds in by_backbone.items() if any((name, fold) not in done for fold in folds)]

    def attempt(backbones: list[str], _: int) -> None:
        import ray

        jobs = sum(len(by_backbone[name]) for name in backbones)
        resources, cpus = cluster.share_of_a_node(jobs)
        read = ray.remote(num_cpus=1, resources=resources)(_read)
        prepare = ray.remote(num_cpus=cpus, resources=resources, num_returns=2)(_prepare)
        pending = {}
        for name in backbones:
            stored = [read.remote(window) for window in windows(name)]
            for fold, own in by_backbone[name].items():
                pending[name, fold] = prepare.remote(ship(own), stored, cpus, *stored[:1])
        for key, (tasks, receipt) in pending.items():
            ray.get(receipt)  # Waits and raises, without bringing the arrays here.
            done[key] = tasks
            advance(1)

    with terminal.stage("Preparing features and concept detectors", sum(map(len, by_backbone.values()))) as advance:
        until_stored("Preparing", left(), attempt, left)
    return {(backbone, fold, method): done[backbone, fold] for backbone, fold, method in assignments}


def _read(window: Window) -> object:
    return window()


def _prepare(shipped: Shipped, stored: list["ObjectRef"], cpus: int, *_: object) -> tuple[dict[str, Task], bool]:
    """The first window is also passed by itself, so that Ray starts this task once it is read, and beside it."""
    import ray
    from threadpoolctl import threadpool_limits

    assignments: list[Assignment] = shipped.open()
    images = assignments[0].inputs.images
    images = replace(images, features=replace(images.features, windows=[partial(ray.get, ref) for ref in stored]))
    with threadpool_limits(cpus):
        return prepare_tasks([replace(own, inputs=replace(own.inputs, images=images)) for own in assignments]), True
