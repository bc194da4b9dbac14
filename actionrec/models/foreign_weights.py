"""Starting weights saved by a paper's own code."""

import re
from collections.abc import Mapping

from torch import Tensor, nn

from actionrec.errors import ActionrecError


def renamed(state: Mapping[str, Tensor], patterns: Mapping[str, str]) -> dict[str, Tensor]:
    """Drop DataParallel's `module.` from each key, then apply the regular-expression substitutions."""
    result = {}
    for key, value in state.items():
        key = key.removeprefix("module.")
        for pattern, replacement in patterns.items():
            key = re.sub(pattern, replacement, key)
        result[key] = value
    return result


def load_matching(module: nn.Module, state: Mapping[str, Tensor], *, head: str, advice: str) -> None:
    """Load all of `state`, or refuse. The layer named `head` stays as it is if its class count differs."""
    own = module.state_dict()
    state = {key: own[key] for key in own if key.endswith("num_batches_tracked")} | dict(state)
    for key in (f"{head}.weight", f"{head}.bias"):
        if key in state and key in own and state[key].shape[:1] != own[key].shape[:1]:
            state[key] = own[key]
    problems = [
        f"{key} is {tuple(state[key].shape)} in the file but {tuple(own[key].shape)} in the model"
        for key in own
        if key in state and state[key].shape != own[key].shape
    ]
    problems += [f"the file lacks {key}" for key in own if key not in state]
    problems += [f"the model has no {key}" for key in state if key not in own]
    if problems:
        others = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
        raise ActionrecError(f"The checkpoint does not fit: {problems[0]}{others}. {advice}")
    module.load_state_dict(state)
