"""Timing of whole commands, and inputs for them."""

import subprocess
import sys
import time
from pathlib import Path

from conceptray.data.manifest import is_image


def timed(*arguments: object) -> tuple[float, str]:
    """Run `python -m ARGUMENTS`. Returns its seconds, start-up included, and all that it printed."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started, done.stderr + done.stdout


def images_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if is_image(path.name))


def lay_out(sources: list[Path], count: int, folder: Path) -> None:
    """`count` distinct files. Repeats get trailing bytes, which decoders ignore and the store does not."""
    folder.mkdir()
    for number in range(count):
        source = sources[number % len(sources)]
        (folder / f"{number:07}{source.suffix}").write_bytes(source.read_bytes() + b"%d" % number)
