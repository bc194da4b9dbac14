"""Which number formats a device is fast at."""

import torch


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return native and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # ONEDNN_MAX_CPU_ISA may rule it out


def choose_bf16_attention(network: torch.nn.Module, device: torch.device) -> None:
    """On a CPU without AMX, fused attention gains nothing from bf16, and plain products halve its time."""
    if device.type == "cpu" and not torch.cpu._is_amx_tile_supported():
        for module in network.modules():
            if hasattr(module, "fused_attn"):  # timm's switch
                module.fused_attn = False  # type: ignore[assignment]
