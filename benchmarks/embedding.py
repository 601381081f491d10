"""`conceptray embed` against its peers, on one machine in one run. With --device gpu, this is also the GPU check.

Every peer setting is screened on a few images, and dropped if its mean cosine to fp32 is below 0.999.
The fastest PyTorch loop and the fastest engine then run their whole commands. An engine's export is not timed.
"""

import argparse
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import images_in, lay_out, timed
from benchmarks.peers import ENGINES
from conceptray.data.images.drawing import Traits, draw_lesion

HANDFUL = 4
MEAN_COSINE = 0.999


def sources(options: argparse.Namespace, work: Path) -> list[Path]:
    paths = [path for folder in options.images for path in images_in(folder)]
    if not paths:
        paths = [work / f"drawn{seed}.jpg" for seed in range(32)]
        for seed, path in enumerate(paths):
            draw_lesion(Traits(*np.random.default_rng(seed).random(5)), seed, 600, 450)[0].save(path, quality=95)
    if options.enlarge:
        originals, paths = paths[:16], [work / f"large{number}.jpg" for number in range(len(paths[:16]))]
        for original, path in zip(originals, paths, strict=True):
            Image.open(original).resize((6000, 4000), Image.Resampling.BICUBIC).save(path, quality=92)
    return paths


def installed_engines(options: argparse.Namespace) -> list[str]:
    found = []
    for name in options.engines if options.device == "cpu" else ():
        packages = ENGINES[name][0]
        if all(map(find_spec, packages)):
            found.append(name)
        else:
            print(f"{name} is skipped: `pip install {' '.join(packages)}` adds it.")
    return found


def compare(options: argparse.Namespace, work: Path) -> bool:
    """Print the comparison, and say whether the vectors keep their fidelity."""
    lay_out(sources(options, work), options.count, images := work / "images")
    gpu, cores = options.device == "gpu", os.cpu_count() or 1
    settings = options.autocast or (
        [f"{b}x{w}" for b in (64, 256) for w in (cores // 2, cores)] if gpu else ["16x0", "32x1", "64x0"]
    )

    streams = options.streams or [f"1x{cores}", f"4x{cores}", f"16x{cores}", "16x1"]

    def run_peer(name: str, *arguments: object) -> tuple[float, str]:
        places = images, work / f"{name}.npz", "--models", work / "models"
        return timed("benchmarks.peers", name, *places, "--backbones", *options.backbones, *arguments)

    def peer(name: str, setting: str, count: int) -> tuple[float, float]:
        batch, workers = setting.split("x")
        device = "cuda" if gpu else "cpu"
        seconds, output = run_peer(name, "--device", device, "--count", count, "--batch", batch, "--workers", workers)
        return seconds, float(output.split()[-1])

    def vectors_of(name: str) -> list[np.ndarray]:
        return list(np.load(work / f"{name}.npz").values())

    loops = [("fp32", settings[0]), *(("autocast", setting) for setting in settings)]
    loops += [("ray-docs", settings[0])] * options.ray_docs
    engines = []
    for engine in installed_engines(options):
        names = [f"{engine}-{numbers}" for numbers in ENGINES[engine][1]]
        run_peer(names[0], "--export")
        engines += [(name, setting) for name in names for setting in streams]
    rates = {}
    for name, setting in loops + engines:
        rate = peer(name, setting, options.screen)[1]
        pairs = zip(vectors_of(name), vectors_of("fp32"), strict=True)
        # Ray's rows come in any order, and it runs in fp32.
        cosine = 1 if name == "ray-docs" else min((found * expected).sum(1).mean() for found, expected in pairs)
        # The autocast loop is what people run, so it is a peer whatever its fidelity.
        if kept := cosine >= MEAN_COSINE or name == "autocast":
            rates[name, setting] = rate
        verdict = f"cosine {cosine:.5f}{'' if kept else ', dropped'}"
        print(
            f"{name} {setting} (batch x workers), {options.screen} images: {rate:.1f} images/s, {verdict}", flush=True
        )
    reference = vectors_of("fp32")
    bests = [max(own, key=rates.__getitem__) for kind in (loops, engines) if (own := rates.keys() & set(kind))]

    # The command's time on a handful of images is its start-up.
    lay_out(images_in(images), HANDFUL, work / "handful")
    command = "conceptray", "embed", "--backbones", *options.backbones, "--device", options.device
    start_up, _ = timed(*command, "--dataset", work / "handful", "--store", work / "handful-store")
    seconds, output = timed(*command, "--dataset", images, "--store", work / "store")
    tables = [Path(line) for line in output.splitlines()[1:]]
    rate = (options.count - HANDFUL) / (seconds - start_up)
    print(f"conceptray, {options.count} images: {rate:.1f} images/s, {seconds:.1f} s in all")
    for best in bests if options.whole else ():
        peer_seconds, rates[best] = peer(*best, options.count)
        print(f"{' '.join(best)}, {options.count} images: {rates[best]:.1f} images/s, {peer_seconds:.1f} s in all")
        print(f"Whole command: {peer_seconds / seconds:.2f}x {best[0]}")
    fastest = max(rates[best] for best in bests)
    print(f"Once started: {rate / fastest:.2f}x the fastest peer, {rate / rates[loops[0]]:.2f}x the fp32 loop")

    faithful = True
    for name, table, expected in zip(options.backbones, tables, reference, strict=True):
        rows = pd.read_parquet(table, columns=["id", "embedding", "numbers"]).sort_values("id")[: len(expected)]
        cosines = (np.stack(rows.embedding) * expected).sum(1)
        print(f"{name} in {rows.numbers.iloc[0]}: cosine to fp32 {cosines.mean():.5f}, least {cosines.min():.5f}")
        faithful &= cosines.mean() >= MEAN_COSINE and cosines.min() >= 0.99 and ("cuda" in rows.numbers.iloc[0]) == gpu
    return bool(faithful)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, nargs="*", default=[], help="folders; default: drawn lesions")
    parser.add_argument("--backbones", nargs="+", default=["ViT-B-32"], help="backbones that share one transform")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--count", type=int, default=10_000, help="the number of images")
    parser.add_argument("--screen", type=int, default=320, help="images on which each peer setting is tried")
    parser.add_argument("--autocast", nargs="*", help="the settings to try, each as BATCHxWORKERS")
    parser.add_argument("--engines", nargs="*", choices=list(ENGINES), default=list(ENGINES), help="on a CPU only")
    parser.add_argument("--streams", nargs="*", help="the engines' settings to try, each as BATCHxSTREAMS")
    parser.add_argument("--enlarge", action="store_true", help="make 6000x4000 photographs of the images")
    parser.add_argument(
        "--whole", action=argparse.BooleanOptionalAction, default=True, help="time the best peers on all"
    )
    parser.add_argument("--ray-docs", action=argparse.BooleanOptionalAction, default=True)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if compare(parser.parse_args(), Path(folder)) else "The vectors lost fidelity, or missed the GPU.")
