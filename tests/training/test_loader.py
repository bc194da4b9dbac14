import gc
import os
import time
from dataclasses import replace

import pytest
import torch

from actionrec.errors import ActionrecError
from actionrec.training.loader import Loader
from actionrec.training.samples import Draw
from actionrec.training.stopwatch import Stopwatch
from tests.support.jobs import tiny_job

CPU = torch.device("cpu")


def loader_of(name, folder):
    job = tiny_job(name, folder)
    return Loader(job.train.footage, job.recipe.inputs, CPU)


@pytest.mark.parametrize(
    ("name", "sizes"), [("tsn", [10, 9, 1]), ("sttformer", [3, 2]), ("anticipation", [1])]
)
def test_processes_give_the_same_batches_in_the_same_order(name, sizes, tmp_path):
    loader = loader_of(name, tmp_path)
    batches = [[Draw(clip, (step, clip)) for clip in range(size)] for step, size in enumerate(sizes * 3)]
    found = list(loader.load_each(batches, processes=2))
    torch.testing.assert_close(found, [loader.load(batch) for batch in batches], rtol=0, atol=0)


def test_no_batches_start_no_processes(tmp_path):
    assert list(loader_of("tsn", tmp_path).load_each(iter([]), processes=2)) == []


def test_an_error_in_a_loader_process_keeps_its_one_message(tmp_path):
    class Damaged:
        length = 20

        def take(self, steps):
            raise ActionrecError("Cannot read the shard.")

    loader = loader_of("sttformer", tmp_path)
    loader.footage[1] = replace(loader.footage[1], rows=dict.fromkeys(loader.inputs, Damaged()))
    with pytest.raises(ActionrecError, match=r"^Cannot read the shard\.$"):
        list(loader.load_each([[Draw(0), Draw(1)]], processes=1))


def test_only_the_time_spent_waiting_is_counted(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def slowly():
        for seconds in (1, 2):
            clock[0] += seconds
            yield seconds

    stopwatch = Stopwatch(CPU)
    for _ in stopwatch.time_each(slowly()):
        clock[0] += 10
    assert (stopwatch.read_and_reset(), stopwatch.read_and_reset()) == (3, 0)


def test_a_loader_process_leaves_its_parents_garbage_alone(tmp_path):
    """Freeing a CUDA graph's memory would abort it."""
    parent, loader = os.getpid(), loader_of("sttformer", tmp_path)

    class Garbage:
        def __del__(self):
            if os.getpid() != parent:
                (tmp_path / "freed").touch()

    class Collecting(Loader):
        def view(self, draw):
            if os.getpid() != parent:
                gc.collect()
            return super().view(draw)

    gc.disable()
    try:
        garbage = Garbage()
        garbage.itself = garbage
        del garbage
        assert len(list(Collecting(**vars(loader)).load_each([[Draw(0)]], processes=1))) == 1
    finally:
        gc.enable()
    assert not (tmp_path / "freed").exists()
