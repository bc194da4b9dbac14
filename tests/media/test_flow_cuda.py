import importlib.util
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from actionrec.errors import ActionrecError
from actionrec.media.flow.estimator import optical_flow

STILL = np.zeros((2, 8, 8), np.uint8)


def moving(height, width, shifts):
    """A scene that pans and brightens, behind a patch that stays where it is."""
    noise = np.random.default_rng(0).normal(size=(height + 20, width + 20))
    scene = cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 1.5), None, 20, 220, cv2.NORM_MINMAX)
    frames = np.stack([scene[10 - y :, 10 - x :][:height, :width] + 2 * x for x, y in shifts])
    frames[:, 2:8, 3:9] = frames[0, 2:8, 3:9]
    return frames.astype(np.uint8)


@pytest.mark.slow
def test_the_simulated_gpu_gives_the_cpu_flow(tmp_path):
    clips = {
        "four_levels": moving(33, 43, [(0, 0), (3, -2)]),
        "two_batches": moving(18, 16, [(0, 0), (1, 0), (-1, 2), (-1, 2)]),
        "one_row": moving(1, 7, [(0, 0), (1, 0)]),
    }
    given, found = tmp_path / "frames.npz", tmp_path / "flow.npz"
    np.savez(given, **clips)

    command = [sys.executable, "-m", "tests.support.simulated_gpu", given, found]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=600)

    flows = np.load(found)
    for name, frames in clips.items():
        np.testing.assert_allclose(flows[name], optical_flow(frames), atol=1e-3, strict=True, err_msg=name)
    assert not flows["two_batches"][-1].any()


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs the cuda extra, but no GPU")
def test_the_kernel_compiles_for_an_h100(monkeypatch):
    from numba import cuda, float32, int64

    from actionrec.media.flow.tvl1_cuda_kernels import solve_level

    h100 = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: h100)
    signature = (float32[:, :, ::1], float32[:, ::1], int64, int64, int64)

    ptx, _ = cuda.compile_ptx(solve_level.py_func, signature, fastmath=True, cc=h100.compute_capability)

    assert ".target sm_90" in ptx
    assert "bar.sync" in ptx
    assert not [operation for operation in ("mul", "fma", "div", "sqrt") if f"{operation}.rn.f64" in ptx]


@pytest.mark.parametrize(
    ("options", "has_gpu", "message"),
    [
        ({"device": "gpu"}, True, "Unknown flow device 'gpu'.*cpu, cuda"),
        ({"device": "cuda", "method": "dis"}, True, "only 'tvl1' runs on a GPU"),
        ({"device": "cuda"}, False, "no GPU is available.*device='cpu'"),
        ({"device": "cuda"}, True, r"pip install '\.\[cuda\]'"),
    ],
)
def test_what_cannot_run_on_a_gpu_is_refused(monkeypatch, options, has_gpu, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setitem(sys.modules, "numba_cuda", None)

    with pytest.raises(ActionrecError, match=message):
        optical_flow(STILL, **options)
