"""The kernel machine of `auto`, against its literal form and on data whose answer is known."""

import pytest
import torch

from actionrec.models.auto.ridge import Block, KernelRidge

RIDGE = 0.02


def draw(counts, *, seed, signal=1.5):
    """Two descriptors of 12 values. Only the first tells the classes apart. Groups hold three clips."""
    random = torch.Generator().manual_seed(seed)
    classes = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    classes = classes[torch.randperm(len(classes), generator=random)]
    vectors = torch.randn(len(classes), 24, generator=random)
    vectors[torch.arange(len(classes)), classes] += 2 * signal
    return vectors, classes, torch.arange(len(classes)) // 3


def machine(vectors, classes, groups, *, examples=None):
    ridge = KernelRidge()
    ridge.standardise_by(vectors, [12, 12], width=3)
    block = Block(ridge.standardised(vectors).half(), classes, groups)
    ridge.examples, ridge.weights = block.vectors[:examples], torch.tensor([0.7, 0.3])
    return ridge, block


def solve(ridge, *blocks, classes=3):
    return list(ridge.solve(blocks, classes=classes, ridge=RIDGE, gather=lambda value: [value]))


@pytest.mark.parametrize("examples", [None, 20])
def test_left_out_scores_are_those_of_fitting_without_the_group_or_the_clip(examples):
    ridge, block = machine(*draw([15, 15, 15], seed=0), examples=examples)
    ((with_group, alone),) = solve(ridge, block)
    for found, absent in ((with_group, block.groups == 9), (alone, torch.arange(45) == 31)):
        solve(ridge, block.part(~absent))
        expected = ridge.kernel(block.vectors[absent]) @ ridge.coefficients
        torch.testing.assert_close(found[absent], expected.float(), atol=1e-4, rtol=0)


def test_with_every_clip_an_example_it_is_plain_kernel_ridge_regression():
    ridge, block = machine(*draw([15, 15, 15], seed=0))
    solve(ridge, block.part(block.groups < 6), block.part(block.groups >= 6))

    def literal(a, b):
        a, b = a.double(), b.double()
        first, second = torch.cdist(a[:, :12], b[:, :12]), torch.cdist(a[:, 12:], b[:, 12:])
        return 1 + 0.7 * (-(first**2)).exp() + 0.3 * (-(second**2)).exp()

    new = draw([5, 5, 5], seed=1)[0]
    kernel = literal(block.vectors, block.vectors) + RIDGE * torch.eye(45)
    fitted = torch.linalg.solve(kernel, torch.eye(3).double()[block.classes])
    expected = literal(ridge.standardised(new), block.vectors) @ fitted
    torch.testing.assert_close(ridge(new), expected.float(), atol=0.01, rtol=0)


def test_the_descriptor_that_tells_the_classes_apart_usually_gets_most_of_the_weight():
    weights = []
    for seed in range(8):
        ridge, block = machine(*draw([60, 60, 60], seed=seed))
        ridge.weigh(block, classes=3)
        weights.append(ridge.weights[0])
    assert torch.stack(weights).median() > 0.65


def test_a_descriptor_that_never_varies_counts_for_nothing():
    vectors, classes, groups = draw([15, 15, 15], seed=0)
    vectors[:, 12:] = 0.3
    ridge, block = machine(vectors, classes, groups)
    solve(ridge, block)
    torch.testing.assert_close(ridge(vectors + (torch.arange(24) >= 12)), ridge(vectors))


def fitted_probabilities(counts, *, signal):
    ridge, block = machine(*draw(counts, seed=0, signal=signal))
    ((left_out, _),) = solve(ridge, block)
    ridge.calibrate(Block(left_out, block.classes, block.groups), counts=block.classes.bincount())
    vectors, classes, _ = draw([700, 700, 700], seed=1, signal=signal)
    return ridge(vectors).softmax(dim=1), classes


@pytest.mark.parametrize("signal", [0.6, 1.5])
def test_confidence_matches_accuracy_on_new_clips(signal):
    scores, classes = fitted_probabilities([100, 100, 100], signal=signal)
    confidence, guesses = scores.max(dim=1)
    assert abs(confidence.mean() - (guesses == classes).float().mean()) < 0.05


def test_a_rare_class_is_not_drowned():
    scores, classes = fitted_probabilities([200, 200, 8], signal=1.5)
    recalls = [(scores[classes == each].argmax(dim=1) == each).float().mean() for each in range(3)]
    assert min(recalls) > 0.75
