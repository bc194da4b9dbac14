"""State dictionaries as bytes."""

import argparse
import io
import pickle
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from actionrec.errors import ActionrecError


def serialise(state: Mapping[str, Tensor]) -> bytes:
    """Safetensors bytes, which are the same for the same values."""
    plain = torch.contiguous_format
    return safetensors.torch.save({k: v.detach().cpu().clone(memory_format=plain) for k, v in state.items()})


def read_checkpoint(data: bytes, *, name: str) -> dict[str, Tensor]:
    """The tensors of a safetensors or torch file from elsewhere, read without running any code in it."""
    try:
        if name.endswith(".safetensors"):
            return safetensors.torch.load(data)
        with torch.serialization.safe_globals([argparse.Namespace]):
            state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, safetensors.SafetensorError, RuntimeError, EOFError, KeyError) as error:
        raise ActionrecError(
            f"{name} is not a checkpoint of plain tensors. Save its state dictionary alone, "
            "with torch.save or safetensors."
        ) from error
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    if not isinstance(state, dict):
        raise ActionrecError(f"{name} holds a {type(state).__name__}, not a state dictionary.")
    return state
