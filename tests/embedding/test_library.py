"""The real loading code, on small models of each architecture."""

import json
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.embedding.backbones import BACKBONES, OPENAI_WEIGHTS, Backbone, identify, model_folder, resolve_backbone
from conceptray.embedding.encoder import ImageEncoder
from conceptray.embedding.store import Store
from conceptray.embedding.text import prompt_vectors
from conceptray.embedding.towers.vit import VisionTransformer
from conceptray.io.errors import UserError

IMAGE = draw_lesion(Traits(), 0)[0]
TEXT = {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1}
SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}


def embed(backbone, precision="fp32"):
    encoder = ImageEncoder(backbone, precision)
    return encoder.embed([encoder.prepare(IMAGE)])[0]


def unit(vector):
    return torch.nn.functional.normalize(vector.detach())[0].numpy()


def save_open_clip(folder, vision, preprocess=None):
    config = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": TEXT, "quick_gelu": True}
    torch.manual_seed(0)
    model = open_clip.CLIP(**config).eval()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocess or {}}))
    safetensors.torch.save_file(model.state_dict(), folder / OPENAI_WEIGHTS)
    return model


def save_transformers(folder, family):
    vision, text = (
        SMALL | {"image_size": 32, "patch_size": 8},
        SMALL | {"vocab_size": 4, "eos_token_id": 0, "bos_token_id": 1, "pad_token_id": 0},
    )
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=vision, projection_dim=8)
    (model := transformers.AutoModel.from_config(config).eval()).save_pretrained(folder)
    sizes = (
        {"size": {"shortest_edge": 32}, "crop_size": 32} if family == "CLIP" else {"size": {"height": 32, "width": 32}}
    )
    (processor := getattr(transformers, f"{family}ImageProcessor")(**sizes)).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({"<end>": 0, "<unk>": 1, "blue": 2, "black": 3}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<end>").save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_transformers_folder_uses_its_own_transform_and_tokenizer(tmp_path, family):
    model, processor = save_transformers(tmp_path, family)
    backbone = resolve_backbone(str(tmp_path))
    row = embed(backbone)
    expected = unit(model.get_image_features(**processor(IMAGE, return_tensors="pt")).pooler_output)
    np.testing.assert_allclose(row["embedding"], expected, atol=1e-5)
    assert embed(backbone, "auto")["embedding"] @ expected > 0.999
    assert row["middle"].shape == (3 * 2 * 16,) and row["penultimate"].shape == (16,)
    tokens = torch.tensor([[2] + [0] * (model.config.text_config.max_position_embeddings - 1)])
    text = model.get_text_features(input_ids=tokens, attention_mask=(tokens > 0).long()).pooler_output
    np.testing.assert_allclose(
        prompt_vectors(Store.open(str(tmp_path / "s")), backbone, [["blue"]])[0][0], unit(text), atol=1e-5
    )


def test_monet_uses_imagenets_mean_and_deviation(tmp_path):
    model, processor = save_transformers(tmp_path, "CLIP")
    pixels = processor(IMAGE, image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225], return_tensors="pt")
    found = embed(identify(replace(BACKBONES["MONET"], source=str(tmp_path))))["embedding"]
    np.testing.assert_allclose(found, unit(model.get_image_features(**pixels).pooler_output), atol=1e-5)


@pytest.mark.parametrize(
    "vision",
    [
        {"image_size": 32, "layers": 4, "width": 64, "patch_size": 8},
        {"image_size": 64, "layers": [1, 1, 2, 1], "width": 8},
        {"image_size": 160, "timm_model_name": "test_vit", "timm_pool": "", "timm_proj": "linear"},
    ],
    ids=["vit", "resnet", "timm"],
)
def test_an_open_clip_folder_uses_its_own_transform(tmp_path, vision):
    model = save_open_clip(tmp_path, vision, {"mean": [0.5] * 3, "std": [0.5] * 3, "resize_mode": "squash"})
    pixels = torch.tensor(np.array(IMAGE.resize((vision["image_size"],) * 2, 3))).permute(2, 0, 1)[None] / 127.5 - 1
    np.testing.assert_allclose(
        embed(resolve_backbone(str(tmp_path)))["embedding"], unit(model.encode_image(pixels)), atol=1e-5
    )


def test_our_resnet_runs_other_depths_and_the_larger_input(tmp_path):
    """RN101 and RN50x16 differ from RN50 in only these ways."""
    model = save_open_clip(tmp_path, {"image_size": 384, "layers": [2, 3, 5, 2], "width": 12})
    for name, weight in model.visual.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(weight, 0.5)  # They start at zero, which would hide the blocks.
    safetensors.torch.save_file(model.state_dict(), tmp_path / OPENAI_WEIGHTS)
    expected = unit(model.encode_image(open_clip.image_transform(384, False)(IMAGE)[None]))
    np.testing.assert_allclose(embed(identify(Backbone("small", str(tmp_path), 384)))["embedding"], expected, atol=1e-5)


@pytest.mark.parametrize("library", ["open_clip", "transformers"])
def test_missing_weights_are_an_error(tmp_path, library):
    if library == "open_clip":
        save_open_clip(tmp_path, {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8})
    else:
        save_transformers(tmp_path, "CLIP")
    (path,) = tmp_path.glob("*.safetensors")
    before = resolve_backbone(str(tmp_path))
    safetensors.torch.save_file(
        {k: v for k, v in safetensors.torch.load(path.read_bytes()).items() if "mlp" not in k}, path
    )
    assert resolve_backbone(str(tmp_path)).content != before.content
    with pytest.raises(UserError, match="mlp"):
        embed(resolve_backbone(str(tmp_path)))
    path.unlink()
    with pytest.raises(UserError, match="holds no weights"):
        resolve_backbone(str(tmp_path))


@pytest.mark.parametrize("setting", [{}, {"quick_gelu": False}])
def test_openais_weights_under_the_wrong_activation_are_an_error(tmp_path, setting):
    (tmp_path / OPENAI_WEIGHTS).symlink_to(model_folder(resolve_backbone("ViT-B-32")) / OPENAI_WEIGHTS)
    config = {key: value for key, value in open_clip.get_model_config("ViT-B-32").items() if key != "quick_gelu"}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config | setting}))
    with pytest.raises(UserError, match="QuickGELU"):
        embed(resolve_backbone(str(tmp_path)))


def test_dinov2_gives_its_class_token_and_reads_no_text():
    backbone = resolve_backbone("facebook/dinov2-small")
    model = transformers.AutoModel.from_pretrained(model_folder(backbone))
    processor = transformers.AutoImageProcessor.from_pretrained(model_folder(backbone))
    row = embed(backbone)
    expected = unit(model(**processor(IMAGE, return_tensors="pt")).pooler_output)
    np.testing.assert_allclose(row["embedding"], expected, atol=1e-5)
    assert row["middle"].shape == (4 * 2 * 384,) and not backbone.reads_text


@pytest.mark.parametrize("family", ["ConvNext", "ViT", "timm"])
def test_other_models_of_images_alone(tmp_path, family):
    if family == "timm":
        timm.models._hub.save_for_hf(timm.create_model("test_convnext"), tmp_path, safe_serialization=True)
    else:
        sizes = SMALL | {"patch_size": 32} if family == "ViT" else {"hidden_sizes": [8] * 4, "depths": [1] * 4}
        config = getattr(transformers, f"{family}Config")(**sizes)
        transformers.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path)
        getattr(transformers, f"{family}ImageProcessor")().save_pretrained(tmp_path)
    backbone = resolve_backbone(str(tmp_path))
    first, again = embed(backbone), embed(backbone)
    np.testing.assert_array_equal(first["embedding"], again["embedding"])  # No layer is left at a random start.
    assert len(first["middle"]) > len(first["embedding"]) and not backbone.reads_text


def test_a_square_picture_is_prepared_whole(tmp_path):
    save_transformers(tmp_path, "CLIP")
    transformers.CLIPImageProcessor(size={"shortest_edge": 48}, crop_size=32).save_pretrained(tmp_path)
    encoder, square = ImageEncoder(resolve_backbone(str(tmp_path)), "fp32"), IMAGE.resize((32, 32))
    uncropped = transformers.CLIPImageProcessor(do_resize=False, do_center_crop=False)(square, return_tensors="pt")
    assert encoder.side == 32
    np.testing.assert_allclose(encoder.prepare_square(square), uncropped["pixel_values"][0], atol=1e-5)


def save_transformer(folder, family):
    """No weight is left at zero or one, where a wrong use of it would not show."""
    torch.manual_seed(0)
    small_timm = {"image_size": 160, "timm_model_name": "test_vit", "timm_proj": "linear"}
    if family in ("CLIP", "Siglip"):
        save_transformers(folder, family)
    elif family == "open_clip":
        save_open_clip(folder, {"image_size": 32, "layers": 4, "width": 64, "head_width": 16, "patch_size": 8})
    elif family == "open_clip-timm":
        save_open_clip(folder, small_timm | {"timm_pool": ""})
    elif family == "open_clip-siglip":
        vision = {"image_size": 224, "timm_model_name": "vit_base_patch16_siglip_224", "timm_pool": "map"}
        small = {"depth": 2, "embed_dim": 8, "num_heads": 2}
        vision |= {"timm_proj": "none", "timm_model_kwargs": small}
        save_open_clip(folder, vision, {"resize_mode": "squash"})
    elif family == "timm":
        timm.models._hub.save_for_hf(timm.create_model("test_vit"), folder, safe_serialization=True)
    else:
        size = {"image_size": 320 if family == "Dinov2" else 224, "patch_size": 32}
        config = getattr(transformers, f"{family}Config")(**SMALL, **size)
        transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
        transformers.ViTImageProcessor().save_pretrained(folder)
    (path,) = folder.glob("*.safetensors")
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({name: w + 0.05 * torch.randn_like(w) for name, w in weights.items()}, path)
    return resolve_backbone(str(folder))


@pytest.mark.parametrize(
    "family", ["CLIP", "Siglip", "Dinov2", "ViT", "open_clip", "open_clip-timm", "open_clip-siglip", "timm"]
)
def test_our_tower_computes_what_each_library_does(tmp_path, monkeypatch, family):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # It then runs in fp32.
    backbone = save_transformer(tmp_path, family)
    encoder = ImageEncoder(backbone)
    assert isinstance(encoder.tower, VisionTransformer)
    library, square = ImageEncoder(backbone, "fp32"), IMAGE.resize((encoder.side,) * 2)
    found, expected = (own.embed([own.prepare_square(square), own.prepare(IMAGE)]) for own in (encoder, library))
    for name in expected[0]:
        np.testing.assert_allclose(found[0][name], expected[0][name], atol=1e-4, rtol=2e-3)
    assert found[1]["embedding"] @ expected[1]["embedding"] > 0.9999  # Each library resizes a little differently.


def test_a_later_start_needs_no_library(tmp_path, monkeypatch):
    backbone = save_transformer(tmp_path, "CLIP")
    first = embed(backbone, "auto")
    monkeypatch.setattr("conceptray.embedding.routes.load_library_model", None)
    np.testing.assert_array_equal(embed(backbone, "auto")["embedding"], first["embedding"])


def test_a_model_that_our_tower_gets_wrong_runs_in_its_library(tmp_path):
    """Its weights do not show that it pools by the mean."""
    save_open_clip(tmp_path, {"image_size": 32, "layers": 4, "width": 64, "patch_size": 8, "pool_type": "avg"})
    backbone = resolve_backbone(str(tmp_path))
    assert not isinstance(ImageEncoder(backbone).tower, VisionTransformer)
    assert embed(backbone, "auto")["embedding"] @ embed(backbone)["embedding"] > 0.999


def test_a_folder_without_its_tokenizer_gives_no_prompt_vectors(tmp_path):
    save_transformers(tmp_path, "CLIP")
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    backbone = resolve_backbone(str(tmp_path))
    assert embed(backbone)["embedding"].shape == (8,)
    with pytest.raises(UserError, match="has no tokenizer"):
        prompt_vectors(Store.open(str(tmp_path / "s")), backbone, [["blue", "black"]])


def test_siglip_reads_lower_case_and_needs_no_sentencepiece(tmp_path, monkeypatch):
    def lacking(*_):
        raise ImportError("SiglipTokenizer requires the SentencePiece library")

    save_transformers(tmp_path, "Siglip")
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lacking)
    store, backbone = Store.open(str(tmp_path / "s")), resolve_backbone(str(tmp_path))
    ((capital, lower, other),) = prompt_vectors(store, backbone, [["Blue", "blue", "black"]])
    assert (capital == lower).all() and not np.allclose(lower, other)


@pytest.mark.parametrize(
    ("part", "setting", "message"),
    [("vision_cfg", "pretrain_path", "own version of open_clip"), ("text_cfg", "hf_model_name", "text tower's config")],
)
def test_an_open_clip_model_that_needs_more_than_its_folder_says_what(tmp_path, part, setting, message):
    save_open_clip(tmp_path, {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8})
    config = json.loads((path := tmp_path / "open_clip_config.json").read_text())
    config["model_cfg"][part][setting] = str(tmp_path / "absent")
    path.write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        embed(resolve_backbone(str(tmp_path)))


def test_naflex_is_refused_by_name(tmp_path):
    transformers.Siglip2Config().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(UserError, match="NaFlex"):
        embed(resolve_backbone(str(tmp_path)))


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "ViT-B-32"])
def test_real_weights_of_a_hub_model_keep_their_fidelity_on_our_tower(tmp_path, shared, name):
    if name in BACKBONES:  # In a folder of its own, it is any other model of open_clip.
        (tmp_path / OPENAI_WEIGHTS).symlink_to(model_folder(resolve_backbone(name)) / OPENAI_WEIGHTS)
        config = open_clip.get_model_config(f"{name}-quickgelu")
        (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        name = str(tmp_path)
    images = [Image.open(path) for path in sorted(shared.glob("isic2018-sample/*Training_Input/*.jpg"))[:8]]
    ours, library = (ImageEncoder(resolve_backbone(name), precision) for precision in ("auto", "fp32"))
    found, expected = (own.embed([own.prepare(image) for image in images]) for own in (ours, library))
    assert isinstance(ours.tower, VisionTransformer)
    assert np.mean([a["embedding"] @ b["embedding"] for a, b in zip(found, expected, strict=True)]) >= 0.999
