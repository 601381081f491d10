import pytest
import ray
from made_up import assignment_of
from servers import RayCluster

from conceptray.distributed.cluster import Cluster
from conceptray.distributed.prepare import Preparation
from conceptray.embedding.store import Store
from conceptray.methods.probe import Probe


@pytest.mark.drill
def test_features_lost_with_their_node_fail_a_fit_and_are_then_prepared_again(tmp_path, monkeypatch):
    name, assignment = ("b", 0, "probe"), assignment_of(Probe())[0]
    features = next(iter(assignment.inputs.images.features))
    # Ray sends a small result to the driver, where it would be safe.
    with RayCluster("--num-cpus=0", env={"RAY_max_direct_call_object_size": "1000"}) as nodes:
        node = nodes.add_node(cpus=1)
        monkeypatch.setenv("RAY_ADDRESS", nodes.address)
        with Cluster(Store.open(str(tmp_path)), []) as cluster:
            prepare = Preparation(cluster, {name: assignment}, lambda *_: [lambda: features])
            first = prepare([name])
            assert prepare([name], after_setback=True) == first
            nodes.kill(node)
            nodes.add_node(cpus=1)
            second = prepare([name], after_setback=True)
            assert ray.get(second[name], timeout=60)["probe"].method.name == "probe"
            with pytest.raises(ray.exceptions.ObjectLostError):
                ray.get(first[name], timeout=60)
