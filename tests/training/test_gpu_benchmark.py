import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks.gpu", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_its_rehearsal_runs_every_section():
    result = run("--device", "cpu")
    assert result.returncode == 0, result.stderr
    assert "of peak" in result.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_it_fails_without_a_gpu():
    result = run()
    assert result.returncode == 1 and "No GPU is available" in result.stderr
