"""The GPU check's own code, run on the CPU. Its timings are not tested."""

import subprocess
import sys

from support import ROOT


def test_the_embedding_benchmark_checks_fidelity_against_its_peers():
    small = ["--count", "64", "--screen", "24", "--autocast", "8x0", "--no-whole", "--no-ray-docs"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.embedding", *small], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "x the fastest peer" in done.stdout and "cosine to fp32" in done.stdout
