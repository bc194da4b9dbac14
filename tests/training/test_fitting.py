"""A model that fits itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from actionrec.errors import ActionrecError
from actionrec.recipe import load_recipe
from actionrec.training.fitting import StoredItems
from actionrec.training.hardware import Hardware
from actionrec.training.job import check_stages, run_job
from tests.support.jobs import STEPS, fitted_job


def test_it_learns_its_clips_reports_and_loads_again_with_the_fitted_shapes(tmp_path):
    job, reports = fitted_job(tmp_path), []
    job = replace(job, scored={"train": job.train})
    assert job.findings() == {} and check_stages(job.recipe, job.task, clips=10) == {}
    run_job(job, reports.append)
    fitted = job.predictions("train")
    assert fitted.correct.all() and job.findings() == {"clips": 10, "ranks": 1}
    assert [(record["stage"], record["train_top1"]) for record in reports[-1]] == [("fit", 1)]

    assert len(run_job(replace(job, train=None), reports.append).known) == 10
    np.testing.assert_array_equal(job.predictions("train").scores, fitted.scores)


def test_it_cannot_start_from_another_model(tmp_path):
    job = fitted_job(tmp_path)
    with pytest.raises(ActionrecError, match=r"cannot use model\.start_from"):
        check_stages(load_recipe(job.recipe, {"model.start_from": "other"}), job.task, clips=10)


def test_items_give_test_views_repeatable_augmentations_and_stored_rows(tmp_path):
    job = fitted_job(tmp_path)
    items, (name,) = StoredItems(job.train, job.recipe, Hardware(torch.device("cpu"), False)), job.task.inputs

    def load(indices, **options):
        return torch.cat([batch[name] for batch in items.batches(indices, size=2, **options)])

    assert torch.equal(load([4, 1, 2]), load(range(10))[[4, 1, 2]])
    assert torch.equal(load([4], augmentation=0), load([4], augmentation=0))
    assert not torch.equal(load([4], augmentation=0), load([4], augmentation=1))
    assert not torch.equal(load([4], augmentation=0), load([4]))
    assert items.steps(4, name) == range(STEPS) and items.rows(4, name) is job.train.footage[4].rows[name]
