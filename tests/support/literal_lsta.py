"""LSTA as its equations read, on the fast model's weights: frame by frame and gate by gate."""

import torch
from torch.nn import functional as F


def per_gate(conv, gates, x):
    """A fused convolution's gates, each convolved on its own."""
    biases = [None] * gates if conv.bias is None else conv.bias.chunk(gates)
    pairs = zip(conv.weight.chunk(gates), biases, strict=True)
    return [F.conv2d(x, weight, bias, padding=1) for weight, bias in pairs]


def softmax_over_positions(m):
    return torch.softmax(m.flatten(1), dim=1).reshape(m.shape)


def literal_backbone(net, images):
    """F, x and m of one step."""
    last, seen = net.layer4[-1], {}
    hooks = [
        last.register_forward_pre_hook(lambda _, args: seen.update(input=args[0])),
        last.conv2.register_forward_hook(lambda _, args, out: seen.update(raw=out)),
    ]
    if last.downsample is not None:
        hooks.append(last.downsample.register_forward_hook(lambda _, args, out: seen.update(input=out)))
    final = net.forward_features(images)
    for hook in hooks:
        hook.remove()
    best = net.fc(final.mean(dim=(2, 3))).sort(dim=1, descending=True).indices[:, 0]
    m = (net.fc.weight[best][:, :, None, None] * final).sum(dim=1, keepdim=True)
    return final, seen["raw"] + seen["input"], m


def literal_attention(recurrence, maps):
    a = r = torch.zeros_like(maps[0])
    weights = []
    for m in maps:
        if recurrence is not None:
            from_map, from_state = per_gate(recurrence.from_map, 4, m), per_gate(recurrence.from_state, 4, r)
            i, f, q, g = map(torch.add, from_map, from_state)
            a = torch.sigmoid(f) * a + torch.sigmoid(i) * torch.tanh(g)
            r = torch.sigmoid(q) * torch.tanh(a)
        weights.append(softmax_over_positions(m + r))
    return weights


def literal_memory(cell, steps, biases=None):
    """The last memory. `biases` holds, for each step, the cross-modal bias of gates i, f, g and o."""
    batch, _, height, width = steps[0].shape
    c = o = steps[0].new_zeros(batch, cell.from_hidden.in_channels, height, width)
    for t, z in enumerate(steps):
        e = biases[t] if biases else (0, 0, 0, 0)
        wz, wh = per_gate(cell.from_input, 3, z), per_gate(cell.from_hidden, 4, o * torch.tanh(c))
        i, f, g = (wz[n] + wh[n] + e[n] for n in range(3))
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        source = z
        if cell.pooling is not None:
            scores = cell.pooling.dictionary(c.mean(dim=(2, 3))) + cell.pooling.coupling(z.mean(dim=(2, 3)))
            best = scores.sort(dim=1, descending=True).indices[:, 0]
            source = cell.pooling.dictionary.weight[best][:, :, None, None] * c
        o = torch.sigmoid(cell.to_output(source) + wh[3] + e[3])
    return c


def literal_rgb(model, steps, biases=None):
    _, attended, maps = zip(*steps, strict=True)
    if model.options.attention != "none":
        attended = list(map(torch.mul, literal_attention(model.rgb.recurrence, maps), attended))
    return model.rgb.head(literal_memory(model.rgb.cell, attended, biases).mean(dim=(2, 3)))


def literal_flow(model, stacks, stage):
    final, _, m = literal_backbone(model.flow.net, stacks[:, stacks.shape[1] // 2])
    if stage == "flow_verbs":
        return model.flow.net.fc(F.dropout(final.mean(dim=(2, 3)), 0.5, model.training))
    return model.flow.head((softmax_over_positions(m) * final).sum(dim=(2, 3)))


def literal_cross_modal(model, rgb, stacks):
    fusion = model.fusion
    flow = [literal_backbone(model.flow.net, stack) for stack in stacks.unbind(1)]
    nearest = [round(t * (len(flow) - 1) / (len(rgb) - 1)) for t in range(len(rgb))]
    to_rgb = [(*fusion.flow_to_rgb(flow[n][0]).chunk(3, dim=1), 0) for n in nearest]
    summary = fusion.rgb_summary(torch.stack([x for _, x, _ in rgb], dim=2)).mean(dim=2)
    to_flow = [fusion.rgb_to_flow(summary).chunk(4, dim=1)] * len(flow)
    memory = literal_memory(fusion.cell, [softmax_over_positions(m) * final for final, _, m in flow], to_flow)
    return (literal_rgb(model, rgb, to_rgb) + fusion.head(memory.mean(dim=(2, 3)))) / 2


def literal_lsta(model, inputs, stage=None):
    frames, stacks = inputs.get(model.rgb_input), inputs.get(model.flow_input)
    if frames is None or stage in ("flow_verbs", "flow_actions"):
        return literal_flow(model, stacks, stage)
    rgb = [literal_backbone(model.rgb.net, frame) for frame in frames.unbind(1)]
    if stacks is None or stage in ("rgb_cell", "rgb_finetune"):
        return literal_rgb(model, rgb)
    if model.options.fusion == "late":
        return (literal_rgb(model, rgb) + literal_flow(model, stacks, stage)) / 2
    return literal_cross_modal(model, rgb, stacks)
