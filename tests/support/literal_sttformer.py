"""STTFormer as its equations read and as the authors' code runs it, on the fast model's weights.

Tensors are channels-first (N, C, T tuples, V tokens), and nothing is fused, folded or skipped.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

from tests.support.sequence_model_cases import literal_positions


def literal_sttformer(model, inputs, stage=None):
    """The logits of `model(inputs, stage)`."""
    if stage is None:
        streams = model.options.streams.items()
        return sum(weight * literal_sttformer(model, inputs, name) for name, weight in streams if weight)
    [clips] = inputs.values()
    return _stream(model.streams[stage], model.options, _modality(model, clips, stage))


def _modality(model, x, name):
    if name in ("bone", "bone_motion"):
        x = torch.stack([x[:, :, :, a] - x[:, :, :, b] for a, b in enumerate(model.parents)], dim=3)
    if name in ("joint_motion", "bone_motion"):
        x = torch.cat([x[:, 1:] - x[:, :-1], torch.zeros_like(x[:, :1])], dim=1)
    return x


def _phi(x):
    return F.leaky_relu(x, 0.1)


def _conv_norm(layer, x):
    if isinstance(layer, nn.Identity):
        return x
    padding = [size // 2 for size in layer.conv.kernel_size]
    return layer.norm(F.conv2d(x, layer.conv.weight, layer.conv.bias, padding=padding))


def _positions(x):
    return literal_positions(x.shape[3], x.shape[1]).T[None, :, None].to(x)


def _stream(net, options, clips):
    batch, frames, persons, joints, coordinates = clips.shape
    x = clips.permute(0, 2, 4, 1, 3).contiguous()
    x = x.view(batch * persons, coordinates, frames // options.tuple_length, options.tuple_length * joints)
    x = _phi(_conv_norm(net.embed, x))
    if options.tuple_conv:
        x = _phi(net.tuple_conv(x))
    if options.pe == "once":
        x = x + _positions(x)
    for block in net.blocks:
        shortcut = _conv_norm(block.shortcut, x)
        y = _phi(_conv_norm(block.merge, _attention(block.attention, options, x)) + shortcut)
        y = _phi(_conv_norm(block.feed_forward, y) + shortcut)
        if options.iffa:
            source = x if options.iffa_residual == "input" else y
            y = _phi(_conv_norm(block.aggregate, y) + _conv_norm(block.aggregate_shortcut, source))
        x = y
    return net.classifier(x.reshape(batch, persons, x.shape[1], -1).mean(dim=3).mean(dim=1))


def _attention(layer, options, x):
    n, _, tuples, tokens = x.shape
    placed = x + _positions(x) if options.pe == "every_block" else x
    q, k = layer.queries_keys(placed).view(n, 2 * options.heads, -1, tuples, tokens).chunk(2, dim=1)
    width = q.shape[2]
    maps, terms = ("nhuv", width * tuples) if options.attention == "shared" else ("nthuv", width)
    scores = torch.einsum(f"nhctu,nhctv->{maps}", q, k)
    attention = torch.tanh(scores / (math.sqrt(width) if options.scale == "sqrt" else terms))
    if options.static_attention:
        attention = attention * layer.gain + layer.static
    if options.value_projection:
        values = layer.values(x).view(n, options.heads, width, tuples, tokens)
        mixed = torch.einsum(f"nhctu,{maps}->nhctv", values, attention)
    else:
        mixed = torch.einsum(f"nctu,{maps}->nhctv", x, attention)
    return mixed.contiguous().view(n, -1, tuples, tokens)
