"""Kernel ridge regression on a weighted sum of Gaussian kernels, one for each descriptor.

Ridge regression has a closed form, and so have its scores with any group of clips left out. Those scores
choose the kernels' weights, calibrate the probabilities and show doubtful labels, with nothing held back.

Shapes use N clips, M examples (the training clips that new ones are compared with), S descriptors of D values
in all, and K classes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

USUAL_RIDGE, USUAL_SHARPNESS, USUAL_BALANCE = 0.01, 8.0, 0.25
EQUAL_WEIGHTS = 0.7
"""How hard the weights are pulled toward being equal. With few clips they stay nearly so."""
CLIPS_WEIGHED = 800
CLIPS_CALIBRATED = 20_000

Gather = Callable[[Any], list[Any]]


@dataclass(frozen=True)
class Block:
    """Some training clips, in whole groups."""

    vectors: Tensor
    """(N, D)."""
    classes: Tensor
    """(N,) indices."""
    groups: Tensor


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

    def __init__(self) -> None:
        super().__init__()
        empty = torch.empty(0)
        buffers = {"sizes": empty.long(), "examples": empty.half(), "coefficients": empty.double()}
        for name in ("sizes", "centre", "scale", "examples", "weights", "coefficients"):
            self.register_buffer(name, buffers.get(name, empty).clone())

    def forward(self, vectors: Tensor) -> Tensor:
        return (self.kernel(self.standardised(vectors)) @ self.coefficients).float()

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
            total += kernel * weight
        return total.double()

    def weigh(self, sample: Block, *, classes: int) -> float:
        """Choose the weights that score best on left-out groups. Returns the ridge that goes with them."""
        kernels = torch.stack(list(self._kernels(sample.vectors, sample.vectors))).double()
        targets, same_group = (
            F.one_hot(sample.classes, classes).double(),
            sample.groups[:, None] == sample.groups,
        )
        importance = _importance(sample.classes, sample.groups)
        identity = torch.eye(len(targets), device=targets.device)

        def loss(free: Tensor) -> Tensor:
            ridge, sharpness, shares = free[0], free[1], free[2:]
            kernel = 1 + torch.tensordot(shares.softmax(dim=0), kernels, dims=1)
            inverse = torch.linalg.inv(kernel + USUAL_RIDGE * ridge.exp() * identity)
            left_out = targets - torch.linalg.solve(inverse * same_group, inverse @ targets)
            logits = left_out * USUAL_SHARPNESS * sharpness.exp()
            misfit = F.cross_entropy(logits, sample.classes, reduction="none") @ importance
            return (misfit + (ridge**2 + sharpness**2) / 2 + EQUAL_WEIGHTS * shares @ shares) / len(targets)

        free = _minimise(loss, kernels.new_zeros(2 + len(kernels)))
        self.weights = free[2:].softmax(dim=0).float()
        return USUAL_RIDGE * float(free[0].exp())

    def solve(
        self, blocks: Sequence[Block], *, classes: int, ridge: float, gather: Gather
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Fit to every rank's `blocks`. Yields each one's scores with a clip's group, or it alone, left out.

        The clips are projected onto the examples (the Nyström method), so the time grows linearly with their
        number. If every clip is an example, that changes nothing.
        """
        among_examples = self.kernel(self.examples.float())
        identity = torch.eye(len(among_examples), device=among_examples.device)
        factor = torch.linalg.cholesky(among_examples + 1e-4 * identity)

        def projected(block: Block) -> Tensor:
            kernel = self.kernel(block.vectors.float())
            return torch.linalg.solve_triangular(factor.T, kernel, upper=True, left=False)

        gram, moments = torch.zeros_like(factor), factor.new_zeros(len(factor), classes)
        for block in blocks:
            features = projected(block)
            gram.addmm_(features.T, features)
            moments.index_add_(1, block.classes, features.T)
        gram, moments = (sum(gather(each.cpu())).to(each.device) for each in (gram, moments))  # type: ignore[union-attr]
        root = torch.linalg.cholesky(gram + ridge * identity)
        solution = torch.cholesky_solve(moments, root)
        self.coefficients = torch.linalg.solve_triangular(factor.T, solution, upper=True)

        both = factor @ root
        for block in blocks:
            kernel, targets = self.kernel(block.vectors.float()), F.one_hot(block.classes, classes).double()
            errors = targets - kernel @ self.coefficients
            # A group's own pull on its scores is spread @ spread.T, and leaving it out undoes that.
            spread = torch.linalg.solve_triangular(both.T, kernel, upper=True, left=False)
            alone = targets - errors / (1 - spread.square().sum(dim=1, keepdim=True))
            with_group = alone.clone()
            for members in _larger_groups(block.groups):
                own = spread[members]
                rest = torch.eye(len(members), device=own.device) - own @ own.T
                with_group[members] = targets[members] - torch.linalg.solve(rest, errors[members])
            yield with_group.float(), alone.float()

    def _parts(self, vectors: Tensor) -> tuple[Tensor, ...]:
        return vectors.split(self.sizes.tolist(), dim=-1)

    def _kernels(self, first: Tensor, second: Tensor) -> Iterator[Tensor]:
        for a, b in zip(self._parts(first), self._parts(second), strict=True):
            a, b = a.float(), b.float()
            halved = torch.addmm(b.square().sum(dim=1) / -2, a, b.T) - a.square().sum(dim=1, keepdim=True) / 2
            yield (2 * halved).exp()


def calibrate(left_out: Tensor, classes: Tensor, groups: Tensor, *, counts: Tensor) -> Tensor:
    """(K,) factors that turn scores into logits, from the scores of left-out groups.

    Regression gives a class with few clips low scores, so its factor is the larger. Classes count equally.
    """
    importance = _importance(classes, groups)
    rarity = (counts[counts > 0].double().log().mean() - counts.clamp(min=1).double().log()) * (counts > 0)

    def factors(free: Tensor) -> Tensor:
        return USUAL_SHARPNESS * (free[0] + (USUAL_BALANCE + free[1] / 4) * rarity).exp()

    def loss(free: Tensor) -> Tensor:
        misfit = F.cross_entropy(left_out * factors(free), classes, reduction="none") @ importance
        return (misfit + free @ free / 2) / len(classes)

    return factors(_minimise(loss, rarity.new_zeros(2)))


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

    bounds, options = [(-4, 4)] * len(start), {"maxiter": 30, "gtol": 1e-4}
    found = minimize(with_gradient, start.cpu().numpy(), jac=True, bounds=bounds, options=options)
    return torch.from_numpy(found.x).to(start.device)
