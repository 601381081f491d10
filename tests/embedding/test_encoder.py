import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from support import encoded

from conceptray.data.images.decode import decode_image
from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.embedding.backbones import resolve_backbone
from conceptray.embedding.encoder import ImageEncoder
from conceptray.embedding.towers.kernels import choose_arithmetic


@pytest.fixture(scope="module", params=["ViT-B-32", "RN50"])
def models(request):
    reference, transform = open_clip.create_model_from_pretrained(f"{request.param}-quickgelu", "openai")

    @torch.no_grad()
    def expected(images):
        return (
            reference.eval().encode_image(torch.stack([transform(image) for image in images]), normalize=True).numpy()
        )

    return resolve_backbone(request.param), expected


def vectors(encoder, images):
    return np.stack([row["embedding"] for row in encoder.embed([encoder.prepare(image) for image in images])])


def drawn():
    return [draw_lesion(Traits(blue=seed / 4), seed, 301, 240 + 50 * seed)[0] for seed in range(4)]


def test_default_vectors_of_real_images_match_open_clip(models, shared):
    paths = sorted(shared.glob("isic2018-sample/*Test_Input/*.jpg"))[:32] + sorted(
        shared.glob("full-quality-jpeg/*.jpg")
    )
    found = vectors(ImageEncoder(models[0]), [decode_image(path.read_bytes()).image for path in paths])
    cosines = (found * models[1]([Image.open(path) for path in paths])).sum(1)
    assert cosines.mean() >= 0.999 and cosines.min() >= 0.99


def test_default_vectors_of_other_photographs_stay_close(models):
    photographs = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    photographs += [photographs[0].convert("L").convert("RGB"), photographs[1].resize((3000, 2000))]
    found = vectors(
        ImageEncoder(models[0]),
        [decode_image(encoded(image, "JPEG", quality=100, subsampling=0)).image for image in photographs],
    )
    assert (found * models[1](photographs)).sum(1).min() >= 0.99


def test_fp32_is_open_clip(models):
    np.testing.assert_allclose(vectors(ImageEncoder(models[0], "fp32"), drawn()), models[1](drawn()), atol=2e-5)


def test_a_vector_is_the_same_alone_and_in_a_batch(models):
    encoder, images = ImageEncoder(models[0]), drawn() * 5
    together = encoder.embed([encoder.prepare(image) for image in images])
    for place in (0, 7, 18):
        (alone,) = encoder.embed([encoder.prepare(images[place])])
        for name, values in alone.items():
            np.testing.assert_array_equal(values, together[place][name])


def test_the_kernels_of_a_gpu_give_the_same_vectors_on_a_cpu(models, monkeypatch):
    monkeypatch.setattr("conceptray.embedding.towers.kernels.HAS_ONEDNN", False)
    np.testing.assert_allclose(vectors(ImageEncoder(models[0], "fp32"), drawn()), models[1](drawn()), atol=2e-5)


@pytest.mark.parametrize(
    ("instructions", "dtype", "int8"),
    [
        ({}, torch.float32, False),
        ({"avx2": True}, torch.float32, True),
        ({"avx2": True, "avx512_bf16": True}, torch.bfloat16, True),
    ],
)
def test_precision_follows_the_processor(monkeypatch, instructions, dtype, int8):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: instructions)
    chosen = choose_arithmetic("auto", "cpu")
    assert (chosen.dtype, chosen.int8) == (dtype, int8)
