"""`conceptray embed` against its peers, on one machine in one run. With --device gpu, this is also the GPU check.

Every peer setting is screened on a few images, and dropped if its mean cosine to fp32 is below 0.999.
The fastest PyTorch loop and the fastest engine then take turns with conceptray. An engine's export is not timed.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import images_in, lay_out, timed
from benchmarks.peers import ENGINES
from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.io.fingerprints import fingerprints

MEAN_COSINE = 0.999


class Peer(NamedTuple):
    name: str
    setting: str  # BATCHxWORKERS


class Timing(NamedTuple):
    seconds: float  # Of the whole command.
    rate: float  # Images a second, once started.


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


class Race:
    def __init__(self, options: argparse.Namespace, work: Path):
        self.options, self.work, self.images = options, work, work / "images"
        lay_out(sources(options, work), options.count, self.images)

    def peer(self, peer: Peer, count: int) -> Timing:
        batch, workers = peer.setting.split("x")
        device = "cuda" if self.options.device == "gpu" else "cpu"
        arguments = "--device", device, "--count", count, "--batch", batch, "--workers", workers
        seconds, output = self._run_peer(peer.name, *arguments)
        return Timing(seconds, float(output.split()[-1]))

    def conceptray(self) -> Timing:
        """From an empty store. Hashing the files comes before the actors start, and counts against the rate."""
        shutil.rmtree(store := self.work / "store", ignore_errors=True)
        paths = self._as_new()
        started = time.perf_counter()
        fingerprints(paths)
        hashing = time.perf_counter() - started

        self._as_new()
        settings = "--backbones", *self.options.backbones, "--device", self.options.device
        seconds, output = timed("conceptray", "embed", *settings, "--dataset", self.images, "--store", store)
        self.tables = output.splitlines()[-len(self.options.backbones) :]
        embedding = len(paths) / float(re.findall(r"([\d.]+) images a second", output)[0])
        return Timing(seconds, len(paths) / (hashing + embedding))

    def fastest_peers(self) -> list[Peer]:
        """The best PyTorch loop, and the best engine if there is one."""
        loops, engines = self._entrants()
        rates = {}
        for peer in loops + engines:
            rate = self.peer(peer, self.options.screen).rate
            pairs = zip(self.vectors(peer.name), self.vectors("fp32"), strict=True)
            # Ray's rows come in any order, and it runs in fp32.
            cosine = 1 if peer.name == "ray-docs" else min((found * own).sum(1).mean() for found, own in pairs)
            # The autocast loop is what people run, so it is a peer whatever its fidelity.
            if kept := cosine >= MEAN_COSINE or peer.name == "autocast":
                rates[peer] = rate
            print(f"{' '.join(peer)}: {rate:.1f} images/s, cosine {cosine:.5f}{'' if kept else ', dropped'}")
        return [max(own, key=rates.__getitem__) for kind in (loops, engines) if (own := rates.keys() & set(kind))]

    def vectors(self, peer: str) -> list[np.ndarray]:
        return list(np.load(self.work / f"{peer}.npz").values())

    def is_faithful(self, reference: list[np.ndarray]) -> bool:
        verdicts = []
        for name, table, expected in zip(self.options.backbones, self.tables, reference, strict=True):
            rows = pd.read_parquet(table, columns=["id", "embedding", "numbers"]).sort_values("id")[: len(expected)]
            cosines, numbers = (np.stack(rows.embedding) * expected).sum(1), rows.numbers.iloc[0]
            print(f"{name} in {numbers}: cosine to fp32 {cosines.mean():.5f}, least {cosines.min():.5f}")
            on_its_device = ("cuda" in numbers) == (self.options.device == "gpu")
            verdicts.append(cosines.mean() >= MEAN_COSINE and cosines.min() >= 0.99 and on_its_device)
        return all(verdicts)

    def _entrants(self) -> tuple[list[Peer], list[Peer]]:
        options, cores = self.options, os.cpu_count() or 1
        on_gpu = [f"{batch}x{workers}" for batch in (64, 256) for workers in (cores // 2, cores)]
        settings = options.autocast or (on_gpu if options.device == "gpu" else ["16x0", "32x1", "64x0"])
        loops = [Peer("fp32", settings[0]), *(Peer("autocast", setting) for setting in settings)]
        loops += [Peer("ray-docs", settings[0])] * options.ray_docs
        engines, streams = [], options.streams or [f"1x{cores}", f"4x{cores}", f"16x{cores}", "16x1"]
        for engine in installed_engines(options):
            names = [f"{engine}-{numbers}" for numbers in ENGINES[engine][1]]
            self._run_peer(names[0], "--export")
            engines += [Peer(name, setting) for name in names for setting in streams]
        return loops, engines

    def _run_peer(self, name: str, *arguments: object) -> tuple[float, str]:
        places = self.images, self.work / f"{name}.npz", "--models", self.work / "models"
        return timed("benchmarks.peers", name, *places, "--backbones", *self.options.backbones, *arguments)

    def _as_new(self) -> list[str]:
        """A touched file's hash is not remembered."""
        paths = list(map(str, self.images.iterdir()))
        for path in paths:
            os.utime(path)
        return paths


def compare(options: argparse.Namespace, work: Path) -> bool:
    """Print the comparison, and say whether the vectors keep their fidelity."""
    race, ratios = Race(options, work), defaultdict(list)
    peers, reference = race.fastest_peers(), race.vectors("fp32")
    for _ in range(options.repeats):
        ours = race.conceptray()
        print(f"conceptray: {ours.rate:.1f} images/s, {ours.seconds:.1f} s in all")
        for peer in peers:
            whole = options.whole and peer == peers[-1]
            theirs = race.peer(peer, options.count if whole else options.screen)
            print(f"{' '.join(peer)}: {theirs.rate:.1f} images/s" + f", {theirs.seconds:.1f} s in all" * whole)
            ratios[f"Once started, against {peer.name}"].append(ours.rate / theirs.rate)
            if whole:
                ratios[f"Whole command, against {peer.name}"].append(theirs.seconds / ours.seconds)
            else:
                overall = options.count / ours.seconds
                ratios[f"Whole command, against {peer.name} once started"].append(overall / theirs.rate)
    for title, own in ratios.items():
        print(f"{title}: {median(own):.2f}x, the median of {', '.join(f'{ratio:.2f}' for ratio in own)}")
    return race.is_faithful(reference)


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
    parser.add_argument("--repeats", type=int, default=3)
    whole = "also time the whole command of the best engine or, without one, of the best loop"
    parser.add_argument("--whole", action=argparse.BooleanOptionalAction, default=True, help=whole)
    parser.add_argument("--ray-docs", action=argparse.BooleanOptionalAction, default=True)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if compare(parser.parse_args(), Path(folder)) else "The vectors lost fidelity, or missed the GPU.")
