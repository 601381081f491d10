import re

import yaml
from support import ROOT

from conceptray.distributed.embed import Pool, plan_pool
from conceptray.distributed.machines import NodeKind, node_kinds, with_cpus

GUIDE = (ROOT / "docs" / "cluster.md").read_text()


def test_cpus_stands_for_workers_that_cannot_be_seen():
    head = NodeKind(0, 0, 1)
    assert plan_pool(with_cpus([head], 32, limits_known=False), "auto") == Pool(4, 0, 8)
    assert with_cpus([head], 32, limits_known=True) == with_cpus([head], None, limits_known=False) == [head]
    assert with_cpus([NodeKind(32, 0, 1)], 32, limits_known=False) == [NodeKind(32, 0, 1)]


def test_cluster_yaml_has_cpu_workers_and_asks_docker_for_gpus_only_where_there_are_some():
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    assert NodeKind(16, 0, 8, rented=True) in node_kinds(config)
    assert "--gpus" not in str(config["docker"])
    for kind in config["available_node_types"].values():
        assert ("--gpus" in str(kind.get("docker"))) == ("GPU" in kind["resources"])


def test_the_kuberay_recipe_has_both_groups_at_zero():
    recipe = yaml.safe_load(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
    groups = recipe["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    assert {group["groupName"]: group["minReplicas"] for group in groups} == {"gpu": 0, "cpu": 0}


def test_the_aws_recipe_names_the_tunnel_and_the_right_to_list_instances():
    assert "ray job submit --address http://localhost:8265" in GUIDE and "ec2:DescribeInstances" in GUIDE
