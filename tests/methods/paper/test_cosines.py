import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from conceptray.methods.paper.cosines import ProjectedCosines


@given(st.integers(1, 80), st.integers(2, 70), st.integers(1, 80))
def test_cosines_at_the_anchor_are_exact_for_any_shape_and_with_repeated_images(count, width, distinct):
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(distinct, width, generator=generator)[torch.arange(count) % distinct]
    layer = torch.randn(width + 8, width, generator=generator)
    prompts = torch.eye(3, width + 8)
    expected = torch.nn.functional.normalize(images @ layer.T) @ prompts.T
    np.testing.assert_allclose(ProjectedCosines(images)(prompts.numpy(), layer, layer), expected, atol=2e-3)
