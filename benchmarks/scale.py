"""How time and memory grow with the number of images.

`embedding` runs a tiny model with random weights on small images, so that all but the model's own time shows.
`rows` fills a store with random vectors, by default of ViT-B-32's size, and times the commands that follow embedding.
`bomb` decodes a valid black PNG of the given side, with room for only 50 MB more.
"""

import argparse
import hashlib
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from conceptray.data.images.decode import decode_image
from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.data.images.measure import measure
from conceptray.data.images.signature import RECORD
from conceptray.embedding.backbones import OPENAI_WEIGHTS, resolve_backbone
from conceptray.embedding.plan import CHUNK, FACTS, MEASUREMENTS, OUTLINES, Recipe
from conceptray.embedding.store import Store
from conceptray.embedding.views import CENTRE, LESION
from conceptray.io.errors import BadImage


def watch(title: str, *arguments: object, verbose: bool = False) -> None:
    """Run a command, and print its time and the peak memory of the driver, an embedding actor and all processes."""
    started, peaks = time.perf_counter(), {"driver": 0, "actor": 0, "in all": 0}
    available = psutil.virtual_memory().available
    command = [sys.executable, "-m", "conceptray", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=None if verbose else subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            actors = [child for child in process.children(recursive=True) if "MapWorker" in child.name()]
            for role, own in (("driver", process), *(("actor", actor) for actor in actors)):
                peaks[role] = max(peaks[role], own.memory_info().rss)
        peaks["in all"] = max(peaks["in all"], available - psutil.virtual_memory().available)
        time.sleep(0.25)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    memory = ", ".join(f"{role} {size / 1e9:.2f} GB" for role, size in peaks.items() if size)
    print(f"{title}: {time.perf_counter() - started:.1f} s; {memory}", flush=True)


def write_cases(folder: Path, count: int) -> pd.DataFrame:
    Image.new("RGB", (32, 32), "brown").save(buffer := io.BytesIO(), "PNG")
    cases = pd.DataFrame({"image": [f"{number // 1000}/{number}.png" for number in range(count)]})
    keys = []
    for number, name in enumerate(cases.image):
        if number % 1000 == 0:
            (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(content := buffer.getvalue() + b"%d" % number)
        keys.append(hashlib.md5(content).hexdigest())
    cases = cases.assign(label=np.where(cases.index // 2 % 9, "nevus", "melanoma"), lesion=cases.index // 2)
    cases.to_csv(folder / "cases.csv", index=False)
    return cases.assign(key=keys)


def embedding(work: Path, counts: list[int]) -> None:
    import open_clip
    import safetensors.torch

    config = {"embed_dim": 512, "vision_cfg": {"image_size": 32, "layers": 4, "width": 64, "patch_size": 16}}
    config["text_cfg"] = {"width": 16, "heads": 2, "layers": 1}
    (model := work / "model").mkdir()
    (model / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    safetensors.torch.save_file(open_clip.CLIP(**config).state_dict(), model / OPENAI_WEIGHTS)
    for count in counts:
        write_cases(data := work / str(count), count)
        watch(
            f"embed {count:,}", "embed", "--dataset", data / "cases.csv", "--backbones", model, "--store", f"{data}-s"
        )


def write_store(store: Store, cases: pd.DataFrame, width: int) -> None:
    """All that the default job would compute from the images, with random values."""
    rng, recipe, backbone = np.random.default_rng(0), Recipe(store), resolve_backbone("ViT-B-32")
    pool = rng.normal(size=(4096, width)).astype(np.float16)
    measured = list(measure(*draw_lesion(Traits(), 0, 300, 300)))
    facts = {"width": 32, "height": 32, "jpeg_step": 0.0, "bits": 0}
    outline = {"outline_problem": "", "in_centre": 1.0, "aspect": 1.0}

    def made_up() -> dict[str, dict]:
        middle = pool[rng.integers(len(pool))]
        vectors = {"embedding": middle[:512].astype(np.float32), "penultimate": middle[:768], "middle": middle}
        values = dict(zip(measured, rng.normal(middle[: len(measured)]).tolist(), strict=True))
        return {
            recipe.embeddings(backbone): vectors | {"numbers": "random"},
            FACTS: facts | {"signature": rng.integers(256, size=RECORD.itemsize, dtype=np.uint8)},
            OUTLINES: outline,
            MEASUREMENTS: {"values": json.dumps(values), "problem": ""},
        }

    for start in range(0, len(cases), CHUNK):
        chunk = cases.iloc[start : start + CHUNK]
        images = [({"id": id_, "key": key}, made_up()) for id_, key in zip(chunk.image, chunk.key, strict=True)]
        for name in images[0][1]:
            store.table(name).append([identity | found[name] for identity, found in images])
    # Both views share their files, to spare the disk.
    centre, lesion = (store.table(recipe.embeddings(backbone, view)).folder for view in (CENTRE, LESION))
    shutil.copytree(centre, lesion, copy_function=os.link)


def rows(work: Path, count: int, fit: bool, width: int) -> None:
    store = Store.open(str(work / "store"))
    write_store(store, write_cases(work / "data", count), width)
    where = "--dataset", work / "data" / "cases.csv", "--store", store.root
    watch(f"audit {count:,}, hashing every file", "audit", *where)
    watch(f"embed {count:,} again", "embed", *where)
    if fit:
        # A projection's epochs add time on a worker, and nothing to the driver.
        job = "--epochs", 1, "--output", work / "run"
        watch(f"benchmark {count:,}", "benchmark", *where, *job, verbose=True)
        watch(f"benchmark {count:,} again", "benchmark", *where, *job)


def bomb(side: int) -> None:
    Image.new("1", (side, side)).save(buffer := io.BytesIO(), "PNG")
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 50_000_000,) * 2)
    started = time.perf_counter()
    try:
        decode_image(buffer.getvalue())
    except BadImage as error:
        print(f"{buffer.tell():,} bytes refused in {1000 * (time.perf_counter() - started):.1f} ms: {error}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["embedding", "rows", "bomb"])
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--fit", action="store_true", help="for rows: also run the default job, and run it again")
    parser.add_argument("--width", type=int, default=6144, help="for rows: of the middle layers; at least 512")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CONCEPTRAY_CACHE"] = f"{folder}/cache"
        if options.case == "embedding":
            embedding(Path(folder), options.counts)
        elif options.case == "bomb":
            bomb(options.counts[0])
        else:
            rows(Path(folder), options.counts[0], options.fit, options.width)
