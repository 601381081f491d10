"""Claims a share of a GPU, and keeps the work within it."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from conceptray.embedding.errors import GpuFull

USABLE_MEMORY = 0.9  # The rest is for each process's CUDA context, which torch's allocator does not count.
# A process runs one batch at a time, on the default stream, so it needs one batch's memory and no synchronisation.
TURN = threading.Lock()


def claim_gpu(share: float) -> str:
    """Returns why torch can't use the GPU, or nothing if it can."""
    try:
        with reporting_full_gpu():
            # Only a kernel shows whether this torch has code for the card.
            torch.ones(8, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:  # A torch without CUDA asserts.
        reason = str(error).strip().splitlines()[0].rstrip(".")
        return f"torch can't use the GPU: {reason}. Its wheels need driver 580 and compute capability 7.5, or later."
    # Otherwise the first actor to start would fill the card with its batch, and leave the others none.
    torch.cuda.set_per_process_memory_fraction(USABLE_MEMORY * share)
    return ""


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's allocator raises a type of its own; the driver, cuBLAS and cuDNN say it in words."""
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search(r"out of memory|_ALLOC_FAILED", str(error)))


@contextmanager
def reporting_full_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise GpuFull(
            "The GPU has too little free memory. Embed fewer backbones at once, or use a larger card or --device cpu."
        ) from None
