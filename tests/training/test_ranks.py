"""Two gloo ranks, as plain processes. Ray Train's part is tested with the pipeline."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from actionrec.training.job import run_job
from tests.support.jobs import CASES, fitted_job, in_store, tiny_job, untimed
from tests.support.stores import stored_rows

pytestmark = pytest.mark.slow

# No batch norm and no dropout. A batch of five does not divide evenly between the ranks.
PLAIN = {
    "model.dropout": 0,
    "model.encoder_dropout": 0,
    "train.optimizer": "sgd",
    "train.lr": 0.1,
    "train.epochs": 3,
    "train.batch_size": 5,
    "train.micro_batch": 2,
}
RESUMED = {"train.epochs": 2, "train.checkpoint_seconds": 0, "train.cached_views": 2, "train.select": "loss"}


class Killed(Exception):
    pass


def die_in_second_stage(model, stage):
    if stage == "flow":
        calls = getattr(model, "calls", 0)
        model.calls = calls + model.training
        if calls == 3:
            raise Killed


def stored_job(folder):
    settings = {
        "model.finetune": "none",
        "model.dropout": 0,
        "train.optimizer": "sgd",
        "train.cached_views": 2,
    }
    return in_store(tiny_job("tsn", folder, settings), f"{folder}/store")


def work(rank, folder):
    from actionrec.models.tsn import TSN

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)

    def train(key, name, overrides=()):
        history = []
        model = run_job(tiny_job(name, f"{folder}/{key}", overrides), lambda so_far: history.append(so_far))
        torch.save((model.state_dict(), list(model.stages()), history), f"{folder}/{key}-{rank}.pt")

    for name in CASES:
        train(name, name)
    run_job(fitted_job(f"{folder}/fitted"), lambda _: None)
    run_job(stored_job(f"{folder}/stored"), lambda _: None)
    train("plain", "anticipation", PLAIN)
    train("unbroken", "tsn", RESUMED)
    classify = TSN.classify
    TSN.classify = lambda self, x, stage: die_in_second_stage(self, stage) or classify(self, x, stage)
    with pytest.raises(Killed):
        train("resumed", "tsn", RESUMED)
    TSN.classify = classify
    torch.distributed.barrier()
    train("resumed", "tsn", RESUMED)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    code = "import sys; from tests.training.test_ranks import work; work(int(sys.argv[1]), sys.argv[2])"
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [subprocess.Popen([sys.executable, "-c", code, str(rank), folder], env=env) for rank in (0, 1)]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize("name", sorted(CASES))
def test_every_stage_trains_and_both_ranks_end_equal(name, folder):
    (first, stages, reports), (second, _, _) = (torch.load(folder / f"{name}-{rank}.pt") for rank in (0, 1))
    assert [record["stage"] for record in reports[-1]] == stages
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_two_ranks_match_one_with_the_whole_batch(folder, tmp_path):
    alone = tiny_job("anticipation", tmp_path, PLAIN | {"train.micro_batch": 5})
    history, (weights, _, reports) = [], torch.load(folder / "plain-0.pt")
    torch.testing.assert_close(run_job(alone, history.append).state_dict(), weights, rtol=1e-4, atol=1e-5)
    assert [each["train_loss"] for each in reports[-1]] == pytest.approx(
        [each["train_loss"] for each in history[-1]], rel=1e-4
    )

    one, two = alone.predictions("test"), tiny_job("anticipation", folder / "plain").predictions("test")
    assert len(one.guesses) == 7 and (one.guesses >= 0).all()
    np.testing.assert_array_equal(one.guesses[:, 0], two.guesses[:, 0])
    np.testing.assert_allclose(one.scores, two.scores, atol=1e-5)


def test_a_model_that_only_the_first_rank_completes_scores_as_on_one_rank(folder, tmp_path):
    alone, shared = fitted_job(tmp_path), fitted_job(folder / "fitted")
    run_job(alone, lambda _: None)
    assert shared.findings() == alone.findings() | {"ranks": 2}
    np.testing.assert_allclose(shared.predictions("test").scores, alone.predictions("test").scores, atol=1e-5)


def test_two_ranks_share_the_storing_of_encoded_views(folder, tmp_path):
    alone, shared = stored_job(tmp_path), stored_job(folder / "stored")
    run_job(alone, lambda _: None)
    np.testing.assert_allclose(shared.predictions("test").scores, alone.predictions("test").scores, atol=1e-5)
    ours, theirs = ([row[:3] for row in stored_rows(each.folder)] for each in (shared, alone))
    assert ours == theirs and any(table.startswith("encoded-") for table, _, _ in ours)


def test_two_ranks_resume_mid_epoch_to_the_same_weights_and_metrics(folder):
    unbroken, resumed = (torch.load(folder / f"{key}-0.pt") for key in ("unbroken", "resumed"))
    torch.testing.assert_close(resumed[0], unbroken[0], rtol=0, atol=0)
    assert untimed(resumed[2][-1]) == untimed(unbroken[2][-1])
