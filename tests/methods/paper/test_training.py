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
    cosines, once = np.eye(2), np.ones(2)
    hit, miss = math.log(1 + math.exp(-1)), math.log(1 + math.e)
    assert contrastive_loss(cosines, targets(np.array([0, 1]), False), once) == pytest.approx(hit)
    assert contrastive_loss(cosines, targets(np.array([0, 1]), True), once) == pytest.approx(miss)
    # Rows of the target are not normalised, so two matches cost the sum of both.
    assert contrastive_loss(cosines, targets(np.array([0, 0]), False), once) == pytest.approx(hit + miss)
    lopsided = np.array([[1.0, 1.0], [0.0, 0.0]])
    assert contrastive_loss(lopsided, np.eye(2), once) == pytest.approx((math.log(2) + (hit + miss) / 2) / 2)


def torchs_loss(projected, target):
    images, texts = torch.nn.functional.normalize(projected, dim=-1)
    cosines, target = images @ texts.T, torch.from_numpy(target)
    return sum(torch.nn.functional.cross_entropy(own, target) for own in (cosines, cosines.T)) / 2


@given(st.lists(st.integers(0, 3), min_size=1, max_size=9), st.booleans())
def test_the_loss_and_its_gradient_are_torchs(classes, inverted):
    projected = torch.randn(2, len(classes), 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    values, target = projected.detach().numpy(), targets(np.array(classes), inverted)
    (loss := torchs_loss(projected, target)).backward()
    found = contrastive_loss(unit(values[0]) @ unit(values[1]).T, target, np.ones(len(classes)))
    assert found == pytest.approx(loss.item(), abs=1e-5)
    np.testing.assert_allclose(loss_gradient(values, target), projected.grad, atol=1e-5)


@pytest.mark.parametrize("inverted", [False, True])
def test_the_validation_loss_is_far_finer_than_the_plateaus_tolerance(inverted):
    rng = np.random.default_rng(0)
    images, texts = (unit(rng.normal(1, 0.5, (count, 512))).astype(np.float32) for count in (330, 3))
    classes, weights = rng.choice(3, 330, p=[0.8, 0.18, 0.02]), training._initial_state(512, 1e-5, 0)["weights"]
    held_out = training._Validation(images, classes, np.arange(330), training._with_ones(texts), inverted)
    expected = validation_loss(np.arange(330), images, classes, texts, weights, inverted)
    assert held_out.loss(weights, weights[0]) == pytest.approx(expected, rel=training.PLATEAU_TOLERANCE / 50)


@pytest.mark.parametrize(("rate", "share_of_tolerance"), [(1e-5, 1 / 50), (1e-3, 1 / 4)])
def test_the_validation_loss_stays_fine_as_the_layer_leaves_its_anchor(shared, rate, share_of_tolerance):
    images = unit(np.load(shared / "paper" / "ph2-ViT-B-32.npz")["vectors"]).astype(np.float32)
    classes, texts = (images[:, 0] > np.median(images[:, 0])).astype(int), images[:2]
    train, validation = np.arange(100), np.arange(100, 200)
    held_out, anchors = training._Validation(images, classes, validation, training._with_ones(texts), False), []

    def check(state):
        expected = validation_loss(validation, images, classes, texts, state["weights"])
        found = held_out.loss(state["weights"], state["anchor"])
        assert found == pytest.approx(expected, rel=training.PLATEAU_TOLERANCE * share_of_tolerance)
        assert torch.dist(state["weights"][0], state["anchor"]) <= 0.01 * state["anchor"].norm()
        anchors.append(state["anchor"])

    fit_projection(images, classes, texts, train, validation, learning_rate=rate, seed=0, epochs=50, after_epoch=check)
    assert len({id(anchor) for anchor in anchors}) < len(anchors)


def validation_loss(rows, *fit):
    batches = np.split(np.random.default_rng(0).permutation(rows), range(32, len(rows), 32))
    return sum(loss_on(batch, *fit).item() * len(batch) for batch in batches) / len(rows)


def loss_on(rows, images, classes, texts, weights, inverted=False):
    pair = torch.tensor(np.stack([images[rows], texts[classes[rows]]]))
    return torchs_loss(pair @ weights[..., :-1].mT + weights[:, None, :, -1], targets(classes[rows], inverted))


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
        return loss_on(rows, images, classes, texts, weights)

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


@pytest.mark.parametrize("rate", [1e-4, 0.01])
def test_a_fit_resumes_exactly(rate):
    saved = {}
    settings = {"learning_rate": rate, "seed": 0}
    fit_projection(*problem(), **settings, epochs=3, after_epoch=saved.update)
    resumed = fit_projection(*problem(), **settings, epochs=8, state=saved)
    np.testing.assert_array_equal(resumed, fit_projection(*problem(), **settings, epochs=8))


def test_dropout_drops_a_fifth_and_keeps_the_mean():
    mask = training._dropout_mask(np.random.default_rng(0), (2, 32, 512))
    assert ((mask == 0).mean(), mask.mean()) == pytest.approx((0.2, 1), abs=0.01)
