"""Kernel ridge regression on a weighted sum of Gaussian kernels, one for each descriptor.

Ridge regression has a closed form, and so have its scores with any group of clips left out. Those scores
choose the kernels' weights, calibrate the probabilities and show doubtful labels, with nothing held back.

Shapes use N clips, M examples (the training clips that new ones are compared with), S descriptors of D values
in all, and K classes.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

USUAL_RIDGE, USUAL_SHARPNESS, USUAL_BALANCE = 0.01, 8.0, 0.25
RIDGE_SPREAD = 2.0
"""How far the logarithm of the ridge may be expected to lie from the usual one."""
EQUAL_WEIGHTS = 0.7
"""How hard the weights are pulled toward being equal. With few clips they stay nearly so."""
CLIPS_WEIGHED = 800
CLIPS_CALIBRATED = 20_000
KEPT_BYTES = 64 << 20

Gather = Callable[[Any], list[Any]]


@dataclass(frozen=True)
class Block:
    """Some training clips, in whole groups."""

    vectors: Tensor
    """(N, D)."""
    classes: Tensor
    """(N,) indices."""
    groups: Tensor
    held: Tensor | None = None
    """Where a clip may have several labels, (N, K) whether it has each."""

    def part(self, chosen: Tensor | slice) -> "Block":
        held = None if self.held is None else self.held[chosen]
        return Block(self.vectors[chosen], self.classes[chosen], self.groups[chosen], held)

    def targets(self, classes: int) -> Tensor:
        return (F.one_hot(self.classes, classes) if self.held is None else self.held).double()

    def misfit(self, logits: Tensor) -> Tensor:
        """(N,) the log loss of each clip."""
        if self.held is None:
            return F.cross_entropy(logits, self.classes, reduction="none")
        return F.binary_cross_entropy_with_logits(logits, self.held.to(logits), reduction="none").sum(dim=1)


class KernelRidge(nn.Module):
    sizes: Tensor
    """(S,), the descriptors' lengths."""
    centre: Tensor
    scale: Tensor
    """(D,). It makes each descriptor's mean squared distance between two clips the same."""
    examples: Tensor
    """(M, D), centred and scaled."""
    weights: Tensor
    coefficients: Tensor
    """(M, K), which give logits."""
    offset: Tensor
    """Taken from every logit. It matters only where each label is predicted on its own."""

    def __init__(self) -> None:
        super().__init__()
        empty = torch.empty(0)
        buffers = {"sizes": empty.long(), "examples": empty.half(), "coefficients": empty.double()}
        for name in ("sizes", "centre", "scale", "examples", "weights", "coefficients"):
            self.register_buffer(name, buffers.get(name, empty).clone())
        self.register_buffer("offset", torch.tensor(0.0))

    def forward(self, vectors: Tensor) -> Tensor:
        return (self.kernel(self.standardised(vectors)) @ self.coefficients).float() - self.offset

    def standardise_by(self, sample: Tensor, sizes: Sequence[int], *, width: float) -> None:
        """A kernel falls to 1/e at `width` times the mean squared distance between the clips of `sample`."""
        self.sizes, self.centre = torch.tensor(sizes, device=sample.device), sample.mean(dim=0)
        variances = torch.stack(
            [part.square().sum(dim=1).mean() for part in self._parts(sample - self.centre)]
        )
        lengths = torch.stack([part.square().sum() for part in self._parts(self.centre)])
        # A descriptor that is the same in every clip, but for rounding, counts for nothing.
        scales = torch.where(variances > 1e-8 * lengths, (2 * width * variances).rsqrt(), 0)
        self.scale = scales.repeat_interleave(self.sizes)

    def standardised(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) * self.scale

    def embedded(self, vectors: Tensor) -> Tensor:
        """Vectors whose distances follow the weights."""
        return self.standardised(vectors) * self.weights.sqrt().repeat_interleave(self.sizes)

    def kernel(self, standardised: Tensor) -> Tensor:
        """(N, M) in float64. Its constant part stands for a bias."""
        total = torch.ones(len(standardised), len(self.examples), device=self.examples.device)
        for weight, kernel in zip(self.weights, self._kernels(standardised, self.examples), strict=True):
            total.add_(kernel, alpha=float(weight))
        return total.double()

    def weigh(self, sample: Block, *, classes: int) -> float:
        """Choose the weights that score best on left-out groups. Returns the ridge that goes with them."""
        kernels = torch.stack(list(self._kernels(sample.vectors, sample.vectors))).double()
        targets, same_group = (
            sample.targets(classes),
            sample.groups[:, None] == sample.groups,
        )
        importance = _importance(sample.classes, sample.groups)
        identity = torch.eye(len(targets), device=targets.device)

        def loss(free: Tensor) -> Tensor:
            ridge, sharpness, shares = free[0], free[1], free[2:]
            kernel = 1 + torch.tensordot(shares.softmax(dim=0), kernels, dims=1)
            inverse = torch.linalg.inv(kernel + USUAL_RIDGE * ridge.exp() * identity)
            left_out = targets - torch.linalg.solve(inverse * same_group, inverse @ targets)
            misfit = sample.misfit((left_out - 0.5) * USUAL_SHARPNESS * sharpness.exp()) @ importance
            return (
                misfit + ((ridge / RIDGE_SPREAD) ** 2 + sharpness**2) / 2 + EQUAL_WEIGHTS * shares @ shares
            ) / len(targets)

        free = _minimise(loss, kernels.new_zeros(2 + len(kernels)))
        self.weights = free[2:].softmax(dim=0).float()
        return USUAL_RIDGE * float(free[0].exp())

    def solve(
        self, blocks: Iterable[Block], *, classes: int, ridge: float, gather: Gather
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Fit to every rank's `blocks`. Yields each one's scores with a clip's group, or it alone, left out.

        The clips are projected onto the examples (the Nyström method), so the time grows linearly with their
        number. If every clip is an example, that changes nothing. The projections wait in a temporary file.
        """
        size, device = len(self.examples), self.examples.device
        factor = torch.linalg.cholesky(_add_to_diagonal(self.kernel(self.examples), 1e-4), upper=True)
        gram, moments = torch.zeros_like(factor), factor.new_zeros(size, classes)
        with tempfile.SpooledTemporaryFile(KEPT_BYTES) as file:
            seen = []
            for block in blocks:
                projected = torch.linalg.solve_triangular(
                    factor, self.kernel(block.vectors), upper=True, left=False
                )
                file.write(projected.float().cpu().numpy().tobytes())
                gram.addmm_(projected.T, projected)
                moments.addmm_(projected.T, block.targets(classes))
                seen.append(replace(block, vectors=block.vectors[:, :0].clone()))
            gram, moments = (
                torch.stack(gather(each.cpu())).sum(dim=0).to(device) for each in (gram, moments)
            )
            root = torch.linalg.cholesky(_add_to_diagonal(gram, ridge), upper=True)
            solution = torch.cholesky_solve(moments, root, upper=True)
            self.coefficients = torch.linalg.solve_triangular(factor, solution, upper=True)

            file.seek(0)
            for block in seen:
                saved = torch.frombuffer(
                    bytearray(file.read(4 * size * len(block.classes))), dtype=torch.float32
                )
                projected = saved.view(-1, size).to(factor)
                spread = torch.linalg.solve_triangular(root, projected, upper=True, left=False)
                yield _left_out(block.targets(classes), projected @ solution, spread, block.groups)

    def calibrate(self, left_out: Block, *, counts: Tensor) -> Tensor:
        """Make the model give logits, from the scores of left-out groups. Returns the logits of those.

        Regression gives a class with few clips low scores, so they are scaled up more. Classes count equally.
        """
        importance, sizes = _importance(left_out.classes, left_out.groups), counts.clamp(min=1).double().log()
        rarity = (sizes[counts > 0].mean() - sizes) * (counts > 0)

        def scaling(free: Tensor) -> tuple[Tensor, Tensor]:
            sharpness = USUAL_SHARPNESS * free[0].exp()
            return sharpness * ((USUAL_BALANCE + free[1] / 4) * rarity).exp(), sharpness * (0.5 + free[2] / 8)

        def loss(free: Tensor) -> Tensor:
            factors, offset = scaling(free)
            misfit = left_out.misfit(left_out.vectors * factors - offset) @ importance
            return (misfit + free @ free / 2) / len(importance)

        factors, offset = scaling(_minimise(loss, rarity.new_zeros(3)))
        self.coefficients, self.offset = self.coefficients * factors, offset.float()
        return left_out.vectors * factors - offset

    def _parts(self, vectors: Tensor) -> tuple[Tensor, ...]:
        return vectors.split(self.sizes.tolist(), dim=-1)

    def _kernels(self, first: Tensor, second: Tensor) -> Iterator[Tensor]:
        for a, b in zip(self._parts(first), self._parts(second), strict=True):
            a, b = a.float(), b.float()
            closeness = torch.addmm(b.square().sum(dim=1), a, b.T, beta=-1, alpha=2)
            yield (closeness - a.square().sum(dim=1, keepdim=True)).exp_()


def _add_to_diagonal(matrix: Tensor, value: float) -> Tensor:
    matrix.diagonal().add_(value)
    return matrix


def _left_out(targets: Tensor, fitted: Tensor, spread: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Clips pull their own scores toward their targets by spread @ spread.T. Leaving them out undoes that."""
    errors = targets - fitted
    alone = targets - errors / (1 - spread.square().sum(dim=1, keepdim=True))
    with_group = alone.clone()
    for members in _larger_groups(groups):
        rest = _add_to_diagonal(-spread[members] @ spread[members].T, 1)
        with_group[members] = targets[members] - torch.linalg.solve(rest, errors[members])
    return with_group.float(), alone.float()


def _importance(classes: Tensor, groups: Tensor) -> Tensor:
    """(N,) weights that are equal for each class, and none for one that is gone when a group is left out."""
    groups_of_class = torch.stack([classes, groups]).unique(dim=1)[0].bincount()
    weights = (groups_of_class[classes] > 1) / classes.bincount()[classes].double()
    return weights * (weights > 0).sum() / weights.sum().clamp(min=1e-9)


def _larger_groups(groups: Tensor) -> Iterator[Tensor]:
    """The members of each group that has more than one."""
    sizes = groups.unique(return_counts=True)[1].tolist()
    return (members for members in groups.argsort(stable=True).split(sizes) if len(members) > 1)


def _minimise(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    from scipy.optimize import minimize

    def with_gradient(values: Any) -> tuple[float, Any]:
        with torch.enable_grad():
            free = torch.tensor(values, device=start.device, requires_grad=True)
            value = loss(free)
            return value.item(), torch.autograd.grad(value, free)[0].cpu().numpy()

    bounds, options = [(-3, 7)] * len(start), {"maxiter": 30, "gtol": 1e-4}
    found = minimize(with_gradient, start.cpu().numpy(), jac=True, bounds=bounds, options=options)
    return torch.from_numpy(found.x).to(start.device)
