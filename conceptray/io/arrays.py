"""Named arrays as one safetensors file."""

import numpy as np
import safetensors.numpy

from conceptray.io import files

Arrays = dict[str, np.ndarray]


def write_arrays(uri: str, arrays: Arrays) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    files.write(uri, safetensors.numpy.save(contiguous))


def read_arrays(uri: str) -> Arrays | None:
    """None if the file is missing or damaged."""
    try:
        return safetensors.numpy.load(files.read(uri))
    except FileNotFoundError, safetensors.SafetensorError:
        return None
