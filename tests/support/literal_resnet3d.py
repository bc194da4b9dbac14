"""The attention 3D ResNet as its equations read, with CBAM slice by slice, on the fast model's weights."""

import torch
from torch.nn import functional as F

ORDERS = {
    "channel_first": ["channel", "spatial"],
    "spatial_first": ["spatial", "channel"],
    "parallel": ["channel", "spatial"],
    "channel": ["channel"],
    "spatial": ["spatial"],
}


def literal_gate(kind, gate, image, options):
    if kind == "channel":
        mean, peak = (
            gate.last(F.relu(gate.squeeze(pooled)))
            for pooled in (image.mean(dim=(2, 3)), image.flatten(2).max(dim=2).values)
        )
        return torch.sigmoid(mean + options.max_weight * peak)[:, :, None, None]
    planes = [image.mean(dim=1)]
    if options.spatial_pool == "mean_max":
        planes.append(image.max(dim=1).values)
    return torch.sigmoid(gate.last(torch.stack(planes, dim=1)))


def literal_cbam(cbam, clip, options, position):
    if options.cbam == "none" or options.cbam_position != position:
        return clip
    slices = []
    for image in clip.unbind(2):
        gated = image
        for kind in ORDERS[options.cbam]:
            source = image if options.cbam == "parallel" else gated
            gated = literal_gate(kind, cbam.gates[kind], source, options) * gated
        slices.append(gated)
    return torch.stack(slices, dim=2)


def conv_norm(conv, norm, clip):
    return norm(F.conv3d(clip, conv.weight, None, conv.stride, conv.padding))


def literal_resnet3d(model, inputs):
    options = model.options
    (frames,) = inputs.values()
    x = F.relu(conv_norm(model.conv1, model.bn1, frames.transpose(1, 2).contiguous()))
    x = F.max_pool3d(literal_cbam(model.stem_cbam, x, options, "ends"), 3, stride=2, padding=1)
    for block in [*model.layer1, *model.layer2, *model.layer3, *model.layer4]:
        out = conv_norm(block.conv2, block.bn2, F.relu(conv_norm(block.conv1, block.bn1, x)))
        if options.depth >= 50:
            out = conv_norm(block.conv3, block.bn3, F.relu(out))
        shortcut = x if block.downsample is None else conv_norm(*block.downsample, x)
        x = F.relu(literal_cbam(block.cbam, out, options, "every_block") + shortcut)
    steps = literal_cbam(model.last_cbam, x, options, "ends").mean(dim=(3, 4)).transpose(1, 2)
    if options.temporal_head == "none":
        return model.fc(steps.mean(dim=1))
    outputs, _ = model.temporal.lstm(steps)
    if options.temporal_head == "bilstm_mean":
        return model.fc(model.temporal.dropout(outputs.mean(dim=1)))
    weights = torch.softmax(outputs @ model.temporal.score.weight[0], dim=1)
    return model.fc(model.temporal.dropout(torch.einsum("bt,btc->bc", weights, outputs)))
