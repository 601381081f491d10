import os
import subprocess
import sys

import pytest
import torch

from conceptray.embedding.towers.kernels import HAS_ONEDNN

# oneDNN reads its limit on instructions once, so this needs a process of its own.
WIDEST_INPUTS = """
import torch
from conceptray.embedding.towers.int8 import Int8Linear, input_statistics
from conceptray.embedding.towers.kernels import Arithmetic

torch.cpu.get_capabilities = lambda: {"avx2": True}
torch.manual_seed(0)
weight, x = 1 + 0.1 * torch.rand(48, 64), torch.ones(2, 9, 64)
x[1] = -0.1
for per_token in (False, True):
    layer = Int8Linear(weight, torch.zeros(48), input_statistics(x), Arithmetic(int8=True), "none", per_token)
    print(float((layer(x)[0] / (x[0] @ weight.T) - 1).abs().max()))
"""


@pytest.mark.skipif(not HAS_ONEDNN, reason="int8 needs an x86 processor")
def test_the_largest_products_do_not_saturate_without_vnni():
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", WIDEST_INPUTS], env=limited, text=True)
    errors = torch.tensor([float(line) for line in printed.split()])
    assert len(errors) == 2 and errors.max() < 0.02
