"""DINOv2 with registers (Darcet et al., 2024), for inference alone. It gives timm's tokens, in less time.

Norms and scales are folded into the linear layers, and on x86 those are oneDNN's own, with their weights
laid out once. The weights are rounded to bf16 for every device, so that a processor with bf16 and one
without run the same network. Their rows differ by about 1%.

Shapes use B pictures, N tokens, P patches and D channels.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from actionrec.errors import ActionrecError
from actionrec.extract.patches import PATCH_SIDE, Picture
from actionrec.extract.torch_networks import choose_device
from actionrec.models.precision import has_bf16
from actionrec.models.weights import serialise
from actionrec.sampling.images import IMAGENET_MEAN, IMAGENET_STD

HEAD_WIDTH = 64
CPU_TOKENS, GPU_TOKENS = 1024, 32768
"""How many go through the network at once."""
_LAYERS = ("qkv", "projection", "widen", "narrow")


def download_weights(backbone: str) -> bytes:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    names = f"timm/{backbone}", "model.safetensors"
    try:
        cached = try_to_load_from_cache(*names)
        path = cached if isinstance(cached, str) else hf_hub_download(*names)
    except Exception as error:  # the hub client has many kinds of failure
        raise ActionrecError(
            f"Cannot download the pretrained weights of {backbone} from huggingface.co "
            f"({type(error).__name__}). Check the network, or copy the Hugging Face cache (HF_HOME) from "
            "another machine. `--recipe convlstm-small` needs no download."
        ) from error
    return fold_weights(safetensors.torch.load_file(path))


def tiny_weights() -> bytes:
    """One small untrained block, for the demo."""
    random, width = np.random.default_rng(0), HEAD_WIDTH
    sizes = zip(_LAYERS, ((3 * width, width), (width, width), (width, width), (width, width)), strict=True)
    shapes = {"patches": (width, 3 * PATCH_SIDE**2)} | {f"0.{name}": size for name, size in sizes}
    state = {"prefix": np.zeros((1, width)), "positions": random.normal(0, 0.3, (width, 4, 4))}
    for name, shape in (shapes | {"norm": (width,)}).items():
        weight = random.normal(0, shape[-1] ** -0.5, shape) if shape[1:] else np.ones(shape)
        state |= {f"{name}.weight": weight, f"{name}.bias": np.zeros(shape[0])}
    return serialise({name: torch.from_numpy(value).float() for name, value in state.items()})


def fold_weights(timm: Mapping[str, Tensor]) -> bytes:
    """From timm's state dictionary. The sums are in float64, so the result is the same on any processor."""
    width = timm["cls_token"].shape[-1]
    side = round(timm["pos_embed"].shape[1] ** 0.5)
    state = {
        "prefix": torch.cat([timm["cls_token"], timm["reg_token"]], dim=1)[0],
        "positions": timm["pos_embed"][0].T.reshape(width, side, side),
        "patches.weight": timm["patch_embed.proj.weight"].permute(0, 2, 3, 1).flatten(1),
        "patches.bias": timm["patch_embed.proj.bias"],
        "norm.weight": timm["norm.weight"],
        "norm.bias": timm["norm.bias"],
    }

    def folded(block: str, layer: str, *, norm: str = "", scale: str = "") -> list[Tensor]:
        weight, bias = timm[f"{block}.{layer}.weight"], timm[f"{block}.{layer}.bias"]
        if scale:
            return [weight * timm[f"{block}.{scale}.gamma"][:, None], bias * timm[f"{block}.{scale}.gamma"]]
        shift = weight.double() @ timm[f"{block}.{norm}.bias"].double()
        return [weight * timm[f"{block}.{norm}.weight"], bias + shift]

    for index in range(sum(name.endswith("attn.qkv.weight") for name in timm)):
        block = f"blocks.{index}"
        qkv = folded(block, "attn.qkv", norm="norm1")
        for part in qkv:
            part[:width] *= HEAD_WIDTH**-0.5
        qkv[1][width : 2 * width] = 0  # the keys' bias cancels in the softmax, and would only cost precision
        layers = (
            qkv,
            folded(block, "attn.proj", scale="ls1"),
            folded(block, "mlp.fc1", norm="norm2"),
            folded(block, "mlp.fc2", scale="ls2"),
        )
        for name, (weight, bias) in zip(_LAYERS, layers, strict=True):
            state |= {f"{index}.{name}.weight": weight.bfloat16(), f"{index}.{name}.bias": bias.bfloat16()}
    return serialise(state)


class _Linear:
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        # torch's usual float32 product takes twice as long on AMD's processors.
        is_x86 = weight.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        self.is_packed = is_x86 and torch.backends.mkldnn.is_available()
        self.weight = (
            torch.ops.mkldnn._reorder_linear_weight(weight, CPU_TOKENS) if self.is_packed else weight
        )
        self.bias = bias

    def __call__(self, values: Tensor, *, gelu: bool = False) -> Tensor:
        if self.is_packed:
            activation, variant = ("gelu", "none") if gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(values, self.weight, self.bias, activation, [], variant)
        values = F.linear(values, self.weight, self.bias)
        return F.gelu(values) if gelu else values


class VisionTransformer:
    def __init__(self, weights: bytes, *, device: str | None, threads: int | None) -> None:
        self.device, self.threads, self._usual_threads = (
            choose_device(device),
            threads,
            torch.get_num_threads(),
        )
        self.dtype = torch.bfloat16 if has_bf16(self.device) else torch.float32
        state = {name: each.to(self.device) for name, each in safetensors.torch.load(weights).items()}

        def linear(name: str, dtype: torch.dtype) -> _Linear:
            return _Linear(state[f"{name}.weight"].to(dtype), state[f"{name}.bias"].to(dtype))

        self.patches = linear("patches", torch.float32)
        depth = sum(name.endswith("qkv.weight") for name in state)
        self.blocks = [[linear(f"{index}.{name}", self.dtype) for name in _LAYERS] for index in range(depth)]
        self.prefix, self.norm = state["prefix"], (state["norm.weight"], state["norm.bias"])
        self.mean, self.std = (
            255 * torch.tensor(each * PATCH_SIDE**2, device=self.device)
            for each in (IMAGENET_MEAN, IMAGENET_STD)
        )
        self.positions = functools.cache(functools.partial(_resample_positions, state["positions"]))

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[Picture]) -> list[np.ndarray]:
        """A 3×D row for each picture of one video."""
        count = max(1, (CPU_TOKENS if self.device.type == "cpu" else GPU_TOKENS) // pictures[0].moving.size)
        rows: list[np.ndarray] = []
        with self._own_threads():
            for start in range(0, len(pictures), count):
                summary, patches, moving = self._tokens(pictures[start : start + count])
                pooled = [summary, patches.mean(dim=1), (moving[:, None] @ patches)[:, 0]]
                rows += list(torch.stack(pooled, dim=1).cpu().numpy())
        return rows

    @torch.inference_mode()
    def evidence(self, pictures: Sequence[Picture], gradients: np.ndarray) -> np.ndarray:
        """How much each patch adds to a score whose `gradients` by the rows are B×3×D, as maps of patches."""
        _, patches, moving = self._tokens(pictures)
        pulls = patches @ torch.from_numpy(gradients).to(self.device).mT  # (B, P, 3)
        added = pulls[..., 1] / patches.shape[1] + pulls[..., 2] * moving
        return added.unflatten(1, pictures[0].moving.shape).cpu().numpy()

    def _tokens(self, pictures: Sequence[Picture]) -> tuple[Tensor, Tensor, Tensor]:
        """The (B, D) class tokens, the (B, P, D) patch tokens, and their (B, P) shares of the motion."""
        pixels, moving = (
            torch.from_numpy(np.stack(part)).to(self.device) for part in zip(*pictures, strict=True)
        )
        batch, rows, columns = moving.shape
        cut = (
            pixels.view(batch, rows, PATCH_SIDE, columns, -1)
            .transpose(2, 3)
            .reshape(batch, rows * columns, -1)
        )
        patches = self.patches((cut - self.mean) / self.std) + self.positions(rows, columns)
        tokens = torch.cat([self.prefix.expand(batch, -1, -1), patches], dim=1)  # these stay in float32

        def normalised() -> Tensor:
            return F.layer_norm(tokens, tokens.shape[-1:], eps=1e-6).to(self.dtype)

        for qkv, projection, widen, narrow in self.blocks:
            heads = qkv(normalised()).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
            tokens += projection(_attend(*heads).transpose(1, 2).flatten(2))
            tokens += narrow(widen(normalised(), gelu=True))
        tokens = F.layer_norm(tokens, tokens.shape[-1:], *self.norm, eps=1e-6)
        return tokens[:, 0], tokens[:, len(self.prefix) :], moving.flatten(1)

    @contextmanager
    def _own_threads(self) -> Iterator[None]:
        """Jobs that each have a core would only wait for one another's threads."""
        if self.threads:
            torch.get_num_threads()  # a thread's first call sets its count, which must not undo the next line
            torch.set_num_threads(self.threads)
        try:
            yield
        finally:
            if self.threads:
                torch.set_num_threads(self._usual_threads)


def _resample_positions(positions: Tensor, rows: int, columns: int) -> Tensor:
    return F.interpolate(positions[None], (rows, columns), mode="bicubic", antialias=True).flatten(2).mT


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if queries.is_cpu and queries.dtype == torch.bfloat16:  # there the fused form is the slower one
        return (queries @ keys.mT).float().softmax(dim=-1).bfloat16() @ values
    return F.scaled_dot_product_attention(queries, keys, values, scale=1)
