import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conceptray.methods.paper import training
from conceptray.methods.paper.loss import contrastive_loss, loss_gradient, targets
from conceptray.methods.paper.strategies import unit
from conceptray.methods.paper.training import fit_projection


def test_the_loss_by_hand():
    cosines = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
    hit, miss = math.log(1 + math.exp(-1)), math.log(1 + math.e)
    assert contrastive_loss(cosines, targets(torch.tensor([0, 1]), False)) == pytest.approx(hit)
    assert contrastive_loss(cosines, targets(torch.tensor([0, 1]), True)) == pytest.approx(miss)
    # Rows of the target are not normalised, so two matches cost the sum of both.
    assert contrastive_loss(cosines, targets(torch.tensor([0, 0]), False)) == pytest.approx(hit + miss)
    lopsided = torch.tensor([[1.0, 1.0], [0.0, 0.0]])
    assert contrastive_loss(lopsided, torch.eye(2)) == pytest.approx((math.log(2) + (hit + miss) / 2) / 2)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=9), st.booleans())
def test_the_gradient_is_that_of_the_loss(classes, inverted):
    projected = torch.randn(2, len(classes), 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    images, texts = torch.nn.functional.normalize(projected, dim=-1)
    target = targets(torch.tensor(classes), inverted)
    contrastive_loss(images @ texts.T, target).backward()
    torch.testing.assert_close(loss_gradient(projected.detach(), target), projected.grad)


def problem():
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 3, 110)
    images = unit(rng.normal(size=(110, 12)) + np.eye(12)[classes]).astype(np.float32)
    return images, classes, unit(rng.normal(size=(3, 12))).astype(np.float32), np.arange(70), np.arange(70, 110)


def test_the_loop_is_pytorchs_adamw_and_plateau_schedule(monkeypatch):
    monkeypatch.setattr(training, "DROPOUT", 0.0)
    images, classes, texts, _, validation = problem()
    states = []
    record = lambda state: states.append({name: value.clone() for name, value in state.items()})  # noqa: E731
    best = fit_projection(*problem(), learning_rate=0.05, seed=3, epochs=25, after_epoch=record)

    weights = training._initial_state(12, 0.05, 3)["weights"].requires_grad_()
    optimiser = torch.optim.AdamW([weights], 0.05, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.8, patience=1)

    def loss(rows):
        pair = torch.tensor(np.stack([images[rows], texts[classes[rows]]]))
        x, t = torch.nn.functional.normalize(pair @ weights[..., :-1].mT + weights[:, None, :, -1], dim=-1)
        target = targets(torch.tensor(classes[rows]), False)
        return (
            torch.nn.functional.cross_entropy(t @ x.T, target) + torch.nn.functional.cross_entropy(x @ t.T, target)
        ) / 2

    losses = []
    for epoch, state in enumerate(states):
        for rows in np.split(np.random.default_rng([3, epoch]).permutation(70), [32, 64]):
            optimiser.zero_grad()
            loss(rows).backward()
            optimiser.step()
        batches = np.split(np.random.default_rng(0).permutation(validation), [32])
        losses.append(sum(loss(rows).item() * len(rows) for rows in batches) / 40)
        schedule.step(losses[-1])
        torch.testing.assert_close(state["weights"], weights.detach(), atol=2e-3, rtol=0)
        assert float(state["rate"]) == pytest.approx(optimiser.param_groups[0]["lr"])
    assert states[-1]["rate"] < 0.05
    np.testing.assert_array_equal(best, states[np.argmin(losses)]["weights"])


def test_a_fit_resumes_exactly():
    saved = {}
    settings = {"learning_rate": 0.01, "seed": 0}
    fit_projection(*problem(), **settings, epochs=3, after_epoch=saved.update)
    resumed = fit_projection(*problem(), **settings, epochs=8, state=saved)
    np.testing.assert_array_equal(resumed, fit_projection(*problem(), **settings, epochs=8))


def test_dropout_drops_a_fifth_and_keeps_the_mean():
    mask = training._dropout_mask(np.random.default_rng(0), (2, 32, 512))
    assert ((mask == 0).float().mean(), mask.mean()) == pytest.approx((0.2, 1), abs=0.01)
