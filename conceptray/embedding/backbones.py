"""The table of backbones, and where their weights come from."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from conceptray.io import files
from conceptray.io.errors import UserError
from conceptray.io.fingerprints import fingerprints
from conceptray.io.naming import digest, slug

# Raise this when the same weights would give other vectors, so that stored ones are not mixed with new ones.
RECIPE = 1
OPENAI_WEIGHTS = "open_clip_model.safetensors"
WEIGHT_FILES = (OPENAI_WEIGHTS, "open_clip_pytorch_model.bin", "model*.safetensors", "pytorch_model*.bin")
HUB_ALIASES = {"chanwkim/monet": "MONET", "suinleelab/monet": "MONET"}
LARGEST_GIT_FILE = 10_000_000  # The hub keeps larger files, and all weights, outside git.
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class Backbone:
    name: str
    source: str  # A hub id or a local folder.
    openai_side: int = 0  # The input size of an OpenAI model, which runs on this package's own towers.
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # Overrides the model's own.
    concept_temperature: float | None = None  # For a model with its own concept score.
    trainable: bool = True
    revision: str | None = None
    content: str = ""  # Covers the weights and their configuration.
    reads_text: bool = True

    def table(self, kind: str, *settings: object) -> str:
        key = digest(RECIPE, self.content, self.openai_side, self.normalisation, *settings)
        return f"{kind}/{slug(self.name)}-{key[:12]}"


BACKBONES = {
    row.name: row
    for row in (
        Backbone("RN50", "timm/resnet50_clip.openai", 224),
        Backbone("RN101", "timm/resnet101_clip.openai", 224),
        Backbone("RN50x16", "timm/resnet50x16_clip.openai", 384),
        Backbone("ViT-B-32", "timm/vit_base_patch32_clip_224.openai", 224),
        Backbone("ViT-B-16", "timm/vit_base_patch16_clip_224.openai", 224),
        Backbone("ViT-L-14", "timm/vit_large_patch14_clip_224.openai", 224),
        Backbone("MONET", "chanwkim/monet", normalisation=IMAGENET, concept_temperature=0.0101, trainable=False),
    )
}


def find_backbone(name: str) -> Backbone:
    hub_id = name.removeprefix("hf-hub:")
    wanted = HUB_ALIASES.get(hub_id.casefold(), name)
    for row in BACKBONES.values():
        if wanted.casefold().replace("/", "-") in (row.name.casefold(), row.source.casefold().replace("/", "-")):
            return row
    if os.path.isdir(folder := os.path.expanduser(name)):
        return Backbone(name, os.path.abspath(folder))
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", hub_id):
        return Backbone(hub_id, hub_id)
    raise UserError(f"Unknown backbone {name!r}. Use one of {', '.join(BACKBONES)}, a hub id, or a model's folder.")


def resolve_backbone(name: str) -> Backbone:
    return identify(find_backbone(name))


def identify(backbone: Backbone) -> Backbone:
    """Fetch the weights and pin them, so that every worker loads the same ones."""
    folder = model_folder(backbone)
    revision = None if os.path.isabs(backbone.source) else folder.name
    content = _content(backbone, folder, _hub_hash if revision else _blob_name)
    return replace(backbone, content=content, revision=revision, reads_text=_reads_text(backbone, folder))


def with_same_weights(backbone: Backbone) -> Backbone:
    if backbone.content != identify(backbone).content and backbone.content != _former_content(backbone):
        raise UserError(f"The weights of {backbone.name} have changed since the run, so its model no longer applies.")
    return backbone


def as_stored(backbone: Backbone, store_root: str) -> Backbone:
    """The backbone under its former identity, if the store holds vectors under that one."""
    former = replace(backbone, content=_former_content(backbone))
    if former == backbone:
        return backbone
    settings = itertools.product(("auto", "half", "fp32"), (False, True))
    tables = (files.join(store_root, former.table("embeddings", *setting)) for setting in settings)
    return former if any(map(files.is_folder, tables)) else backbone


def _former_content(backbone: Backbone) -> str:
    """Releases up to 0.2.0 gave a hub model an identity that depended on the layout of the hub's cache."""
    return _content(backbone, model_folder(backbone), _blob_name)


def _content(backbone: Backbone, folder: Path, hash_of: Callable[[Path], str | None]) -> str:
    """A file for which `hash_of` has no answer counts by its MD5."""
    paths = weight_files(folder) + ([] if backbone.openai_side else sorted(folder.glob("*.json")))
    hashes = {str(path): hash_of(path) for path in paths}
    hashes.update(fingerprints(path for path, known in hashes.items() if not known))
    return digest(list(hashes.values()))


def _blob_name(path: Path) -> str | None:
    return path.resolve().name if path.resolve().parent.name == "blobs" else None


def _hub_hash(path: Path) -> str:
    """The hash by which the hub knows the file, whatever the layout of its cache."""
    # Only the first link bears it: a second can lead on to a store that is named by other hashes.
    if path.is_symlink() and path.readlink().parent.name == "blobs":
        return path.readlink().name
    size = path.stat().st_size
    in_git = path.suffix == ".json" and size <= LARGEST_GIT_FILE
    start = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False) if in_git else hashlib.sha256()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: start).hexdigest()


def _reads_text(backbone: Backbone, folder: Path) -> bool:
    if backbone.openai_side or (folder / "open_clip_config.json").exists():
        return True
    return any(name.startswith("text_config") for name in read_config(folder, "config.json") or {})


def model_folder(backbone: Backbone) -> Path:
    """The hub's cache is shared and locked, so a node downloads once however many actors it runs."""
    if os.path.isabs(backbone.source):
        folder = Path(backbone.source)
    else:
        from huggingface_hub import constants

        cached = Path(constants.HF_HUB_CACHE, f"models--{backbone.source.replace('/', '--')}")
        main = cached / "refs" / "main"
        folder = cached / "snapshots" / (backbone.revision or (main.read_text() if main.exists() else "none"))
        if not _has_all_weights(folder):
            folder = _download(backbone)
    if not weight_files(folder):
        raise UserError(f"{backbone.source} holds no weights: expected one of {', '.join(WEIGHT_FILES)}.")
    if not _has_all_weights(folder):
        raise UserError(f"{backbone.source} lacks some shards of its weights.")
    return folder


def _has_all_weights(folder: Path) -> bool:
    """A shard's name says how many there are."""
    found = weight_files(folder)
    shard = re.search(r"-\d+-of-(\d+)\.", found[0].name) if found else None
    return len(found) >= (int(shard[1]) if shard else 1)


def weight_files(folder: Path) -> list[Path]:
    return next((found for pattern in WEIGHT_FILES if (found := sorted(folder.glob(pattern)))), [])


def _download(backbone: Backbone) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    source, revision = backbone.source, backbone.revision
    try:
        if backbone.openai_side:
            return Path(hf_hub_download(source, OPENAI_WEIGHTS, revision=revision)).parent
        # Weights come last, since their presence marks the download as complete.
        folder = Path(snapshot_download(source, revision=revision, allow_patterns=["*.json", "*.txt", "*.model"]))
        for pattern in WEIGHT_FILES:
            if not _has_all_weights(folder):
                snapshot_download(source, revision=folder.name, allow_patterns=[pattern])
        return folder
    except Exception as error:  # The hub's client raises its own types and its HTTP library's.
        raise UserError(
            f"Can't download the weights of {backbone.name} from huggingface.co/{source} ({type(error).__name__}). "
            "Check the name, the network and, for a gated model, HF_TOKEN; or give a local folder."
        ) from None


def read_config(folder: Path, name: str) -> dict | None:
    return json.loads((folder / name).read_text()) if (folder / name).exists() else None
