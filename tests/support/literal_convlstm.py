"""The differential ConvLSTM as its equations read, one step at a time, on the fast model's weights."""

import torch
from torch.nn import functional as F


def literal_layer(layer, frames):
    """Map a list of (B, C, H, W) steps to the list of hidden states."""
    kernel = torch.cat([layer.from_input.weight, layer.from_hidden.weight], dim=1)
    peepholes = layer.peepholes[..., None, None]
    batch, _, height, width = frames[0].shape
    h = frames[0].new_zeros(batch, layer.from_hidden.in_channels, height, width)
    memories = [h, h, h]

    def peep(gate):
        c2, c1, c0 = memories[-3:]
        differences = [lambda: c0, lambda: c0 - c1, lambda: c0 - 2 * c1 + c2]
        return sum(weights[gate] * differences[n]() for n, weights in enumerate(peepholes))

    outputs = []
    for x in frames:
        i, f, o, g = F.conv2d(torch.cat([x, h], dim=1), kernel, layer.from_input.bias, padding="same").chunk(
            4, 1
        )
        memories.append(
            torch.sigmoid(f + peep(1)) * memories[-1] + torch.sigmoid(i + peep(0)) * torch.tanh(g)
        )
        h = torch.sigmoid(o + peep(2)) * torch.tanh(memories[-1])
        outputs.append(h)
    return outputs


def literal_convlstm(model, inputs):
    (clip,) = inputs.values()
    frames = clip.unbind(1)
    for number, group in enumerate(model.groups, start=1):
        for layer in group:
            frames = layer.norm(torch.cat(literal_layer(layer, frames))).chunk(len(frames))
        span = 2 if number == model.options.temporal_pool_at else 1
        frames = F.max_pool3d(torch.stack(frames, dim=2), (span, 2, 2), ceil_mode=True).unbind(2)
    outputs, _ = model.lstm(torch.stack([frame.mean(dim=(2, 3)) for frame in frames]))
    return model.head(outputs[-1])
