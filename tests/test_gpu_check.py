"""The GPU check's own code, run on the CPU. Its timings are not tested."""

import subprocess
import sys
from argparse import Namespace

import pytest
from support import ROOT

from benchmarks import embedding


@pytest.mark.drill
def test_the_embedding_benchmark_checks_fidelity_against_its_peers():
    small = ["--count", "64", "--screen", "24", "--autocast", "8x0", "--repeats", "1", "--no-ray-docs", "--engines"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.embedding", *small], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Whole command, against" in done.stdout and "cosine to fp32" in done.stdout


def test_an_engine_that_is_not_installed_is_skipped_with_a_note(monkeypatch, capsys):
    monkeypatch.setattr(embedding, "find_spec", lambda package: package == "openvino")
    assert embedding.installed_engines(Namespace(engines=["openvino", "onnxruntime"], device="cpu")) == ["openvino"]
    assert "pip install onnxruntime onnxscript" in capsys.readouterr().out
