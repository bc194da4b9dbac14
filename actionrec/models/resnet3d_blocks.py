"""The residual blocks of Hara, Kataoka and Satoh's 3D ResNet, on (B, C, T, H, W) clips."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Stride = tuple[int, int, int]


class Conv3d(nn.Conv3d):
    """A bias-free cubic convolution that keeps the size, apart from its stride."""

    def __init__(self, channels: int, out: int, kernel: int, *, stride: Stride = (1, 1, 1)) -> None:
        super().__init__(channels, out, kernel, stride, padding=kernel // 2, bias=False)

    def reset_parameters(self) -> None:
        nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, clip: Tensor) -> Tensor:
        weight, half = self.weight, self.kernel_size[0] // 2
        if weight.is_cpu and weight.numel() > clip.numel():
            clip = clip.contiguous()  # one of the two must change layout, so let it be the smaller
        learning = weight.requires_grad and torch.is_grad_enabled()
        # An inflated kernel that stays frozen is still a 2D one, at a third or a seventh of the cost.
        # The test would stall a GPU, and its first corner settles it at once for a trained kernel.
        if half and not learning and weight.is_cpu and not weight[0, :, 0].any():
            centre = weight[:, :, half : half + 1]
            if centre.count_nonzero() == weight.count_nonzero():
                return F.conv3d(clip, centre, None, self.stride, (0, half, half))
        if half and learning and weight.is_cpu and min(clip.shape[2:]) <= self.kernel_size[0]:
            # If oneDNN pads a clip this small, its bf16 weight gradient is wrong or writes out of bounds.
            return F.conv3d(F.pad(clip, (half,) * 6), weight, None, self.stride)
        return super().forward(clip)


class MaxPool3d(nn.MaxPool3d):
    """Autocast on a CPU would widen the network's largest tensor to float32, which a maximum cannot use."""

    def forward(self, clip: Tensor) -> Tensor:
        with torch.autocast(clip.device.type, enabled=False):
            return super().forward(clip)


class FewAtATime(nn.Sequential):
    """Layers that treat each clip on its own. On a CPU, a few clips at a time stay in the cache."""

    values = 1 << 22

    def forward(self, clips: Tensor) -> Tensor:
        whole = super().forward
        if not clips.is_cpu or torch.compiler.is_compiling():
            return whole(clips)
        return torch.cat([whole(few) for few in clips.split(max(1, self.values // clips[0].numel()))])


class ResidualBlock(nn.Module):
    """A basic block, or a bottleneck if `out` exceeds `width`. `cbam` acts before the shortcut is added."""

    def __init__(self, channels: int, width: int, out: int, *, stride: Stride, cbam: nn.Module) -> None:
        super().__init__()
        self.bottleneck = out != width
        if self.bottleneck:
            self.conv1, self.bn1 = Conv3d(channels, width, 1), nn.BatchNorm3d(width)
            self.conv2, self.bn2 = Conv3d(width, width, 3, stride=stride), nn.BatchNorm3d(width)
            self.conv3, self.bn3 = Conv3d(width, out, 1), nn.BatchNorm3d(out)
        else:
            self.conv1, self.bn1 = Conv3d(channels, width, 3, stride=stride), nn.BatchNorm3d(width)
            self.conv2, self.bn2 = Conv3d(width, out, 3), nn.BatchNorm3d(out)
        self.cbam = cbam
        self.downsample = None
        if channels != out or stride != (1, 1, 1):
            self.downsample = nn.Sequential(Conv3d(channels, out, 1, stride=stride), nn.BatchNorm3d(out))

    @property
    def last_norm(self) -> nn.BatchNorm3d:
        return self.bn3 if self.bottleneck else self.bn2

    def forward(self, clip: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(clip)).relu_()))
        if self.bottleneck:
            branch = self.bn3(self.conv3(branch.relu_()))
        return (self.cbam(branch) + (clip if self.downsample is None else self.downsample(clip))).relu_()


@torch.no_grad()
def amplify_norm(norm: nn.Module, gain: float) -> None:
    for parameter in norm.parameters():
        parameter.mul_(gain)


def amplify_stage(stage: nn.Module, gain: float) -> None:
    """Multiply a stage's output by a positive `gain`, which passes through every ReLU unchanged.

    Each block's two summands grow by `gain`. After the first block that is true of the input already, and
    the branch's first batch norm is told to expect it.
    """
    for block in stage.children():
        assert isinstance(block, ResidualBlock)
        amplify_norm(block.last_norm, gain)
        if block.downsample is not None:
            amplify_norm(block.downsample[1], gain)
        else:
            mean, variance = block.bn1.get_buffer("running_mean"), block.bn1.get_buffer("running_var")
            mean.mul_(gain)
            variance.add_(block.bn1.eps).mul_(gain**2).sub_(block.bn1.eps)
