from servers import RayCluster
from support import noise_image

from conceptray.data.readers.load import load_dataset
from conceptray.distributed import embed
from conceptray.distributed.cluster import Cluster
from conceptray.embedding.errors import GpuFull
from conceptray.embedding.plan import FACTS, Recipe, add_keys
from conceptray.embedding.store import Store


def test_fewer_actors_share_a_gpu_whose_memory_runs_out(tmp_path, monkeypatch, capsys):
    class OnASmallCard(embed._Actor):
        def __init__(self, recipe, pool, needs_gpu):
            super().__init__(recipe, pool, needs_gpu)
            self.refusal = GpuFull("full") if pool.sharers > 1 else None
            self.worker.gpu_fault = "its driver is old."

    for number in range(6):
        noise_image(tmp_path / "images" / f"{number}.png", number)
    images = add_keys(load_dataset(str(tmp_path / "images"), "", labelled=False).rows)
    recipe = Recipe(Store.open(str(tmp_path / "store")), facts=True)
    monkeypatch.setattr(embed, "_Actor", OnASmallCard)
    monkeypatch.setattr(embed, "ACTOR_CPUS", 1)
    monkeypatch.setattr("conceptray.embedding.plan.CHUNK", 1)
    with RayCluster("--num-cpus=2", "--num-gpus=1") as nodes:
        monkeypatch.setenv("RAY_ADDRESS", nodes.address)
        with Cluster(recipe.store, []) as cluster:
            embed.fill_store(cluster, images, recipe)
    log = " ".join(capsys.readouterr().err.split())
    assert len(recipe.store.table(FACTS).index()) == 6
    assert "with 1 actor(s) on each" in log and log.count("its driver is old") == 1
