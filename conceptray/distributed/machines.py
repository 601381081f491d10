"""The machines that a cluster has, or that its autoscaler can add."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

CPUS_PER_GPU = 4
CPUS_PER_POD = 4  # The least that an unseen CPU worker is taken to have.
NETWORK_FILESYSTEMS = ("nfs", "lustre", "cifs", "smb", "ceph", "gpfs", "beegfs", "fuse")


@dataclass(frozen=True)
class NodeKind:
    cpus: int
    gpus: int
    count: int  # At most; the autoscaler may still have to start them.
    rented: bool = False


def alive() -> list[dict[str, Any]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def lost_nodes(nodes: set[str]) -> set[str]:
    """Ray lists a lost node as alive for some seconds, so each is asked to answer."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    answer, lost = ray.remote(num_cpus=0)(lambda: None), set()
    for node in nodes:
        try:
            ray.get(answer.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote())
        except ray.exceptions.RayError:
            lost.add(node)
    return lost


def autoscaler_config() -> dict[str, Any] | None:
    """Empty for a cluster of fixed size, and None where the autoscaler runs out of sight, as KubeRay's does.

    Ray has no interface for this, so the file is found on the command line of this cluster's monitor.
    """
    import ray

    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        command = process.info["cmdline"] or ()
        options = dict(part.split("=", 1) for part in command if "=" in part)
        if options.get("--gcs-address", "").endswith(f":{port}") and any(p.endswith("/monitor.py") for p in command):
            if "--autoscaling-config" not in options:
                return {}
            path = Path(process.cwd(), os.path.expanduser(options["--autoscaling-config"]))
            return yaml.safe_load(path.read_text())
    return None


def node_kinds(config: dict[str, Any]) -> list[NodeKind]:
    def kind(resources: dict[str, Any], count: int, rented: bool) -> NodeKind:
        return NodeKind(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count, rented)

    kinds = []
    for name, node in config.get("available_node_types", {}).items():
        most = config.get("max_workers", 0)
        head, count = name == config["head_node_type"], min(node.get("max_workers", most), most)
        if head or count:
            kinds.append(kind(node.get("resources", {}), 1 if head else count, not head))
    return kinds if any(own.cpus for own in kinds) else [kind(resources, 1, False) for resources in alive()]


def with_gpus(kinds: list[NodeKind], wanted: int | None, limits_known: bool) -> list[NodeKind]:
    """`--gpus` stands for machines that can't be seen, or else picks that many of the cluster's own."""
    if not wanted:
        return kinds
    others, own = [kind for kind in kinds if not kind.gpus], [kind for kind in kinds if kind.gpus]
    if not limits_known:
        return [*others, NodeKind(CPUS_PER_GPU, 1, wanted, rented=True)]
    if not own:
        return kinds
    cpus = min(CPUS_PER_GPU, *(max(kind.cpus // kind.gpus, 1) for kind in own))
    count = min(wanted, sum(kind.gpus * kind.count for kind in own))
    return [*others, NodeKind(cpus, 1, count, rented=True)]


def with_cpus(kinds: list[NodeKind], wanted: int | None, limits_known: bool) -> list[NodeKind]:
    """Where the autoscaler's limits can't be seen, `--cpus` stands for the CPU workers that it can still add."""
    lacking = (wanted or 0) - sum(kind.cpus * kind.count for kind in kinds if not kind.gpus)
    if limits_known or lacking <= 0:
        return kinds
    cpus = min(CPUS_PER_POD, lacking)
    return [*kinds, NodeKind(cpus, 0, math.ceil(lacking / cpus), rented=True)]


def is_on_network_disk(path: str) -> bool:
    mounts = [part for part in psutil.disk_partitions(all=True) if Path(path).resolve().is_relative_to(part.mountpoint)]
    return bool(mounts) and max(mounts, key=lambda part: len(part.mountpoint)).fstype.startswith(NETWORK_FILESYSTEMS)
