"""Runs the product as users do, and reads what it leaves behind."""

import io
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from conceptray.io import files

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "conceptray"]


def conceptray(*arguments, env=None, check=True):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), timeout=900
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


class Job:
    def __init__(self, folder, *arguments, store=None, env=None):
        self.store, self.output = str(store or f"{folder}/store"), f"{folder}/run"
        self.arguments = [*map(str, arguments), "--store", self.store, "--output", self.output]
        self.env = os.environ | (env or {})

    def start(self):
        self.process = subprocess.Popen(
            [sys.executable, ROOT / "jobs" / "benchmark.py", *self.arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=self.env,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background shells ignore Ctrl-C.
        )
        return self

    def finish(self, check=True):
        try:
            self.log = self.process.communicate(timeout=900)[0]
        finally:
            self.process.kill()
        assert not check or self.process.returncode == 0, self.log
        return self

    def run(self, check=True):
        return self.start().finish(check)

    def table(self, name):
        data = io.BytesIO(files.read(f"{self.output}/{name}"))
        return pd.read_parquet(data) if name.endswith(".parquet") else pd.read_csv(data)

    def stored_ids(self):
        folder = f"{self.store}/embeddings"
        return sorted(
            id_
            for name in files.listing(folder)
            for id_ in files.read_parquet(f"{folder}/{name}", ["id"])["id"].to_pylist()
        )

    def metrics(self):
        return self.table("results.csv")[["trial", "strategy", "selected", "threshold", "bacc", "auc"]]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def descendants(process, title=""):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(child.cmdline()):
                found.append(child)
    return found


def end(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def noise_image(path, seed=0, size=(40, 30)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(path)


def upload(folder, uri):
    for name in files.listing(str(folder)):
        files.write(f"{uri}/{name}", (folder / name).read_bytes())
