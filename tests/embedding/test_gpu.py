"""The GPU's logic, on the CPU. A device that is not named plain "cpu" is treated as a GPU."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import open_clip
import pytest
import safetensors.torch
import torch

from conceptray.embedding.backbones import OPENAI_WEIGHTS, Backbone, identify
from conceptray.embedding.encoder import GPU_BATCH, ImageEncoder
from conceptray.embedding.errors import GpuFull
from conceptray.embedding.plan import Recipe
from conceptray.embedding.reference import probes
from conceptray.embedding.routes import _library_tower
from conceptray.embedding.store import Store
from conceptray.embedding.towers.kernels import Arithmetic
from conceptray.embedding.towers.vit import VisionTransformer
from conceptray.embedding.worker import Worker
from conceptray.io.errors import UserError

GPU = "cpu:0"


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    vision, text = {"image_size": 32, "layers": 4, "width": 64, "patch_size": 8}, {"width": 8, "heads": 1, "layers": 1}
    safetensors.torch.save_file(open_clip.CLIP(8, vision, text).state_dict(), folder / OPENAI_WEIGHTS)
    return identify(Backbone("small", str(folder), 32))


@pytest.fixture
def card(monkeypatch):
    """Passes each batch on the pretend GPU through `fault(tower, pixels)`."""

    def install(fault):
        build, run = VisionTransformer.__init__, VisionTransformer.__call__

        def built(self, design, weights, arithmetic):
            build(self, design, weights, arithmetic)
            self.on_card = arithmetic.device == GPU

        monkeypatch.setattr(VisionTransformer, "__init__", built)
        monkeypatch.setattr(VisionTransformer, "__call__", lambda t, x: run(t, fault(t, x) if t.on_card else x))

    return install


def test_a_sound_card_runs_in_half_precision(backbone):
    encoder = ImageEncoder(backbone, "auto", GPU)
    assert (encoder.numbers, encoder.batch) == (f"float16 on {GPU}", GPU_BATCH)


@pytest.mark.parametrize("spoil", [lambda x: 255 - x, lambda x: x * 1e9], ids=["wrong", "overflow"])
def test_a_card_that_fails_in_half_precision_runs_in_fp32(backbone, card, spoil):
    card(lambda tower, pixels: spoil(pixels) if tower.dtype == torch.float16 else pixels)
    assert ImageEncoder(backbone, "auto", GPU).numbers == f"float32 on {GPU}"


def test_a_card_that_always_fails_is_refused(backbone, card):
    card(lambda _, pixels: 255 - pixels)
    with pytest.raises(UserError, match="wrong vectors"):
        ImageEncoder(backbone, "auto", GPU)


def test_the_batch_shrinks_to_the_memory_that_is_left(backbone, card):
    def limited(_, pixels):
        if len(pixels) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return pixels

    card(limited)
    room = 20
    encoder = ImageEncoder(backbone, "auto", GPU)
    prepared = [encoder.prepare(image) for image in probes()] * 3
    before = encoder.embed(prepared)
    assert encoder.batch == 16
    room = 5
    after = encoder.embed(prepared)
    assert encoder.batch == 4
    assert all(a["embedding"] @ b["embedding"] > 0.9999 for a, b in zip(before, after, strict=True))
    room = 0
    with pytest.raises(GpuFull):
        encoder.embed(prepared)
    with pytest.raises(GpuFull):
        ImageEncoder(backbone, "auto", GPU)


def test_threads_take_turns_on_the_card(backbone, card):
    busy = threading.Lock()

    def alone(_, pixels):
        assert busy.acquire(blocking=False)
        time.sleep(0.05)
        busy.release()
        return pixels

    card(alone)
    encoder = ImageEncoder(backbone, "auto", GPU)
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(encoder.embed, [[encoder.prepare(probes()[0])]] * 4))) == 4


def test_autocast_shares_no_cast_weights_between_threads():
    class Model:
        model = torch.nn.Identity()

        def __call__(self, _):
            return torch.is_autocast_enabled("cpu"), torch.is_autocast_cache_enabled()

    assert _library_tower(Model(), Arithmetic("cpu", torch.bfloat16))(torch.zeros(1)) == (True, False)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU that works")
def test_a_gpu_that_torch_cannot_use_is_an_error_if_asked_for_and_otherwise_reported(backbone, tmp_path):
    recipe = Recipe(Store.open(str(tmp_path)), ((backbone, "centre"),), "fp32")
    with pytest.raises(UserError, match="A GPU was asked for, but torch can't use"):
        Worker(recipe, 1, gpu_share=1, needs_gpu=True)
    assert "driver 580" in Worker(recipe, 1, gpu_share=1).gpu_fault
