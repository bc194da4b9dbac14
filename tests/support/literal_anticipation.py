"""The anticipation network as its equations read and as RU-LSTM's code runs, on the fast model's weights.

It calls PyTorch's LSTM once for each step, and unrolls, classifies and fuses every step.
"""

import math

import torch
import torch.nn.functional as F

from tests.support.sequence_model_cases import literal_positions


def literal_anticipation(model, inputs, stage=None):
    """The logits of `model(inputs, stage)`."""
    options = model.options
    names = [stage] if stage in model.branches else list(model.branches)
    logits, states = zip(*(_branch(model.branches[n], options, inputs[n]) for n in names), strict=True)
    if len(names) == 1:
        weights = [1]
    elif options.fusion == "late":
        weights = [options.late_weights.get(name, 1) for name in names]
        weights = [weight / sum(weights) for weight in weights]
    elif options.fusion == "attention":
        weights = model.fusion(torch.cat(states, dim=2)).softmax(dim=2).split(1, dim=2)
    else:
        weights = torch.cat([model.fusion(state) for state in states], dim=2).softmax(dim=2).split(1, dim=2)
    return sum(weight * y for weight, y in zip(weights, logits, strict=True))[:, -options.horizons :]


def _encoder(layer, options, x):
    steps, features = x.shape[1:]
    if options.positional_encoding:
        x = x + literal_positions(steps, features).to(x)
    mask = x.new_zeros(steps, steps)
    if options.attention_mask == "causal":
        mask = x.new_full((steps, steps), -math.inf).triu(1)
    normalised, projection = layer.norm(x), layer.queries_keys_values
    maps = zip(projection.weight.chunk(3), projection.bias.chunk(3), strict=True)
    projected = [F.linear(normalised, weight, bias).chunk(options.heads, dim=2) for weight, bias in maps]
    heads = [
        layer.dropout((q @ k.mT / math.sqrt(q.shape[2]) + mask).softmax(dim=2)) @ v
        for q, k, v in zip(*projected, strict=True)
    ]
    x = x + layer.dropout(layer.merge(torch.cat(heads, dim=2)))
    return x + layer.dropout(layer.feed_forward(x))


def _lstm(cell, sequence, state):
    """What a one-layer nn.LSTM with the cell's weights runs on (T, B, D). Returns its last (h, c)."""
    weights = [cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh]
    return torch.lstm(sequence, state, weights, True, 1, 0.0, cell.training, False, False)[1:]


def _branch(net, options, x):
    if options.normalise:
        x = net.norm(x.mT).mT
    if options.encoder:
        x = _encoder(net.encoder, options, x)
    x = x.transpose(0, 1)
    steps, batch, _ = x.shape
    dropped = net.dropout(x)
    state = (x.new_zeros(1, batch, options.width),) * 2
    outputs, memories = [], []
    for t in range(steps):
        h, c = state = _lstm(net.rolling, dropped[t : t + 1], state)
        if options.recurrence == "rolling_unrolling":
            h, _ = _lstm(net.unrolling, net.dropout(x[t].expand(steps - t + 1, -1, -1)), state)
        outputs.append(h[0])
        memories.append(c[0])
    h, c = torch.stack(outputs, dim=1), torch.stack(memories, dim=1)
    return net.classifier(net.dropout(h)), torch.cat([h, c], dim=2)
