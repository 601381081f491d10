import hashlib
from dataclasses import replace

import pytest
from huggingface_hub import constants

from conceptray.embedding import backbones
from conceptray.embedding.backbones import BACKBONES, as_stored, find_backbone, resolve_backbone, with_same_weights
from conceptray.io.errors import UserError
from conceptray.io.naming import digest

WEIGHTS, CONFIG = b"weights", b"{}"
HUB_HASHES = [hashlib.sha256(WEIGHTS).hexdigest(), "9e26dfeeb6e641a33dae4961196235bdb965b21b"]  # The second is git's.


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for folder in ("refs", "blobs", "snapshots/abc"):
        (tmp_path / "models--a--b" / folder).mkdir(parents=True)
    (tmp_path / "models--a--b" / "refs" / "main").write_text("abc")
    return tmp_path / "models--a--b"


def fill(cache, layout):
    for name, data, etag in zip(("model.safetensors", "config.json"), (WEIGHTS, CONFIG), HUB_HASHES, strict=True):
        path = cache / "snapshots" / "abc" / name
        if layout != "copies":
            path.symlink_to(f"../../blobs/{etag}")
        if layout == "xet" and data == WEIGHTS:
            (cache.parent / "blobs" / "12").mkdir(parents=True)
            (cache / "blobs" / etag).symlink_to("../../blobs/12/1234")
        path.write_bytes(data)


@pytest.mark.parametrize("layout", ["links", "xet", "copies"])
def test_a_hub_model_is_the_same_in_every_layout_of_the_cache(cache, layout):
    fill(cache, layout)
    assert resolve_backbone("a/b").content == digest(HUB_HASHES)


def test_stores_and_models_made_under_the_former_identity_still_apply(cache, tmp_path):
    fill(cache, "xet")
    backbone, store = resolve_backbone("a/b"), tmp_path / "store"
    former = replace(backbone, content=digest([hashlib.md5(WEIGHTS).hexdigest(), HUB_HASHES[1]]))
    assert with_same_weights(former) == former and as_stored(backbone, str(store)) == backbone
    (store / former.table("embeddings", "auto", False)).mkdir(parents=True)
    assert as_stored(backbone, str(store)) == former
    with pytest.raises(UserError, match="have changed"):
        with_same_weights(replace(backbone, content="other"))


def test_a_download_that_lacks_a_shard_is_taken_up_again(cache, monkeypatch):
    folder, asked = cache / "snapshots" / "abc", []
    (folder / "model-00002-of-00002.safetensors").touch()
    monkeypatch.setattr(backbones, "_download", lambda backbone: asked.append(backbone.source) or folder)
    with pytest.raises(UserError, match="lacks some shards"):
        resolve_backbone("a/b")
    assert asked == ["a/b"]


@pytest.mark.parametrize("name", ["suinleelab/monet", "hf-hub:suinleelab/MONET", "hf-hub:chanwkim/monet"])
def test_every_id_of_monet_keeps_its_normalisation(name):
    assert find_backbone(name) == BACKBONES["MONET"]
