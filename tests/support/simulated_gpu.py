"""Runs the CUDA flow under Numba's simulator: `python -m tests.support.simulated_gpu FRAMES.npz FLOW.npz`."""

import os
import sys
from unittest import mock

# Numba reads these on import. Without compilation, the simulator can call the CPU's per-pixel functions.
os.environ |= {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}

import numpy as np
import torch
from numba import cuda

simulated_jit = cuda.jit
cuda.jit = lambda launch_bounds=None, **options: simulated_jit(**options)
cuda.as_cuda_array = torch.Tensor.numpy

if __name__ == "__main__":
    from actionrec.media.flow import tvl1_cuda

    with mock.patch.object(tvl1_cuda, "THREADS", 4):  # each is a thread of Python's
        flows = {
            name: tvl1_cuda.flow_in_batches(list(frames), torch.device("cpu"), pairs=2)
            for name, frames in np.load(sys.argv[1]).items()
        }
    np.savez(sys.argv[2], **flows)
