"""Image networks from timm."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import timm
from torch import Tensor, nn

from actionrec.errors import ActionrecError, unknown_name
from actionrec.models.base import Normalisation


def _check_name(name: str) -> None:
    if not timm.is_model(name):
        family = [known for known in timm.list_models() if known[:3] == name[:3].lower()]
        raise ActionrecError(unknown_name("timm backbone", name, family[:40]))
    architecture, _, tag = name.partition(".")
    tagged = timm.list_pretrained(f"{architecture}.*") if tag else []
    if tag and name not in tagged:
        raise ActionrecError(unknown_name("timm weights", name, tagged))


def backbone_normalisation(name: str) -> Normalisation | None:
    """The mean and deviation that a backbone's public weights were trained with."""
    _check_name(name)
    config = timm.models.get_pretrained_cfg(name)
    return (tuple(config.mean), tuple(config.std)) if config else None


def create_backbone(name: str, *, pretrained: bool = False, **options: Any) -> nn.Module:
    """`timm.create_model`, with errors that a user can act on."""
    _check_name(name)
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub client has many kinds of failure
        if not pretrained:
            raise
        raise ActionrecError(
            f"Cannot download the pretrained weights of {name} from huggingface.co ({type(error).__name__}). "
            "Check the name and the network, copy the Hugging Face cache (HF_HOME) from another machine, "
            "or train from scratch with model.pretrained=false."
        ) from error


@contextmanager
def naming_shapes(network: str, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[None]:
    """Turn a network's failure on its first pictures, whose `shapes` are by input, into a plain error."""
    try:
        yield
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        given = ", ".join(f"{name} of {'×'.join(map(str, shape))}" for name, shape in shapes.items())
        raise ActionrecError(
            f"{network} fails on {given}. Try another image.size or backbone. "
            f"{type(error).__name__}: {error!s:.300}"
        ) from error


def spread_first_kernel(weight: Tensor, *, channels: int) -> Tensor:
    """Turn an RGB network's first kernel into one for `channels` planes: the mean over RGB, repeated."""
    return weight.mean(dim=1, keepdim=True).repeat(1, channels, 1, 1)


def create_encoder(name: str, *, shape: tuple[int, ...], pretrained: bool = False) -> nn.Module:
    """A backbone that turns pictures of `shape` (C, H, W) into pooled feature vectors."""
    options: dict[str, Any] = {"in_chans": shape[0], "num_classes": 0}
    config = timm.models.get_pretrained_cfg(name.partition(".")[0])
    if config and config.fixed_input_size:  # a vision transformer, which resamples its positions to fit
        options["img_size"] = shape[1:]
    return create_backbone(name, pretrained=pretrained, **options)
