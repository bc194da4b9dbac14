"""The convolutional block attention module of Woo et al. (ECCV 2018), weighted as by Yan et al.

It gates each time slice of a (B, C, T, H, W) tensor on its own, with weights shared over time.
"""

from collections import OrderedDict
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Arrangement = Literal["channel_first", "spatial_first", "parallel", "channel", "spatial"]
REDUCTION = 16


class ChannelGate(nn.Module):
    def __init__(self, channels: int, *, max_weight: float) -> None:
        super().__init__()
        self.max_weight = max_weight
        self.squeeze = nn.Linear(channels, max(1, channels // REDUCTION))
        self.last = nn.Linear(self.squeeze.out_features, channels)

    def forward(self, slices: Tensor) -> Tensor:
        # `mean` divides its gradient at full size, and `amax` is several times slower than pooling.
        pools = [slices.sum(dim=(2, 3)) / slices[0, 0].numel()]
        if self.max_weight:
            # Moving the channels last gives the gradient that layout too, which spares it two copies.
            pools.append(F.max_pool2d(slices, slices.shape[2:]).movedim(1, -1).flatten(1))
        pooled = torch.stack(pools)
        scores = self.last(self.squeeze(pooled).relu())
        total = scores[0] + self.max_weight * scores[1] if self.max_weight else scores[0]
        return total.sigmoid()[:, :, None, None]


class SpatialGate(nn.Module):
    def __init__(self, *, with_max: bool) -> None:
        super().__init__()
        self.with_max = with_max
        self.last = nn.Conv2d(1 + with_max, 1, 7, padding=3, bias=False)

    def forward(self, slices: Tensor) -> Tensor:
        pooled = slices.sum(dim=1, keepdim=True) / slices.shape[1]
        if self.with_max:
            pooled = torch.cat([pooled, slices.max(dim=1, keepdim=True).values], dim=1)
        # Convolutions are slow on so few channels, so each slice becomes a group of one wide picture.
        kernels = self.last.weight.expand(len(pooled), -1, -1, -1)
        scores = F.conv2d(pooled.flatten(0, 1)[None], kernels, padding=3, groups=len(pooled))
        return scores.transpose(0, 1).sigmoid()


class CBAM(nn.Module):
    def __init__(
        self, channels: int, arrangement: Arrangement, *, max_weight: float, spatial_max: bool
    ) -> None:
        super().__init__()
        self.parallel = arrangement == "parallel"
        gates: list[tuple[str, nn.Module]] = []
        if arrangement != "spatial":
            gates.append(("channel", ChannelGate(channels, max_weight=max_weight)))
        if arrangement != "channel":
            gates.append(("spatial", SpatialGate(with_max=spatial_max)))
        self.gates = nn.ModuleDict(OrderedDict(gates[::-1] if arrangement == "spatial_first" else gates))

    def forward(self, clip: Tensor) -> Tensor:
        gated = slices = clip.transpose(1, 2).flatten(0, 1)  # (B·T, C, H, W), a view if channels come last
        for gate in self.gates.values():
            gated = gated * gate(slices if self.parallel else gated).to(gated.dtype)
        return gated.unflatten(0, (len(clip), -1)).transpose(1, 2)

    def neutralise(self) -> float:
        """Set every gate to one half everywhere, and return the gain that undoes them."""
        for name, parameter in self.named_parameters():
            if ".last." in name:
                nn.init.zeros_(parameter)
        return 2.0 ** len(self.gates)
