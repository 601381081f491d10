"""Properties of a lesion, measured from its mask and pixels. They serve as concept labels.

A higher value always means more of what the name says. Only a value's rank among other lesions has a meaning.
Renumber the store's measurements table whenever one of them changes.
"""

from PIL import Image

from conceptray.data.images.closeup import closeups
from conceptray.data.images.colours import measure_colours
from conceptray.data.images.shape import measure_shape
from conceptray.data.images.structures import measure_structures


def measure(image: Image.Image, mask: Image.Image) -> dict[str, float]:
    fine, coarse = closeups(image, mask)
    values = measure_shape(coarse) | measure_colours(coarse) | measure_structures(fine, coarse)
    return {name: float(value) for name, value in values.items()}
