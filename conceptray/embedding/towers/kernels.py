"""Linear layers and convolutions, each on the fastest kernel for its device and number type."""

import ctypes
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]
HAS_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX")
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


class Activation(NamedTuple):
    function: Layer
    fused: tuple[str, list[float], str]  # As oneDNN's operators take it: a name, its scalars and its algorithm.


ACTIVATIONS = {
    "none": Activation(torch.nn.Identity(), ("none", [], "")),
    "silu": Activation(functional.silu, ("swish", [], "")),
    "gelu": Activation(functional.gelu, ("gelu", [], "none")),
    "gelu_tanh": Activation(partial(functional.gelu, approximate="tanh"), ("gelu", [], "tanh")),
}


@dataclass(frozen=True)
class Arithmetic:
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    int8: bool = False

    @property
    def onednn(self) -> bool:
        return self.device == "cpu" and HAS_ONEDNN

    def place(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype)


def choose_arithmetic(precision: str, device: str) -> Arithmetic:
    """Reduced precision only where the hardware has instructions for it, since emulation is slower than fp32."""
    if precision == "fp32":
        return Arithmetic(device)
    if device != "cpu":
        return Arithmetic(device, torch.float16)
    has = torch.cpu.get_capabilities()
    dtype = torch.bfloat16 if has.get("avx512_bf16") else torch.float32
    return Arithmetic(device, dtype, int8=precision == "auto" and bool(has.get("avx2")))


def has_vnni() -> bool:
    has = torch.cpu.get_capabilities()
    return bool(has.get("avx512_vnni") or has.get("avx_vnni"))


def linear(weight: Tensor, bias: Tensor, arithmetic: Arithmetic, activation: str = "none") -> Layer:
    function, fused = ACTIVATIONS[activation]
    weight, bias = arithmetic.place(weight), arithmetic.place(bias)
    if not (arithmetic.onednn and HAS_AVX512):  # On AVX2, torch's default library is faster.
        return lambda x: function(functional.linear(x.to(weight.dtype), weight, bias))
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 512)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.to(bias.dtype).contiguous(), packed, bias, *fused)


class Convolution:
    """A convolution fused with its ReLU, and with the shortcut where one is given."""

    def __init__(self, weight: Tensor, bias: Tensor, arithmetic: Arithmetic, stride: int = 1, relu: bool = True):
        self.weight = arithmetic.place(weight).contiguous(memory_format=torch.channels_last)
        self.bias, self.relu, self.onednn = arithmetic.place(bias), relu, arithmetic.onednn
        self.stride, self.padding = [stride] * 2, [weight.shape[-1] // 2] * 2
        self.packed: Tensor | None = None

    def __call__(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        x = x.to(self.bias.dtype)
        if not self.onednn:
            y = functional.conv2d(x, self.weight, self.bias, self.stride, self.padding)
            y = y if shortcut is None else y.add_(shortcut)
            return y.relu_() if self.relu else y
        geometry = (self.padding, self.stride, [1, 1], 1)
        if self.packed is None:  # The best layout depends on the input's shape.
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, list(x.shape))
        if shortcut is None:
            fused = "relu" if self.relu else "none"
            return torch.ops.mkldnn._convolution_pointwise(x, self.packed, self.bias, *geometry, fused, [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            shortcut, x, self.packed, self.bias, *geometry, "add", 1.0, "relu", [], ""
        )


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` on the CPU. oneDNN uses AVX-512 on processors where torch's default library does not."""
    if HAS_ONEDNN and x.numel() and weight.numel():
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


@cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel after every layer, and then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arenas = -1, -3, -8
        for option, value in ((trim_threshold, 512 << 20), (mmap_threshold, 32 << 20), (arenas, 1)):
            ctypes.CDLL(None).mallopt(option, value)
