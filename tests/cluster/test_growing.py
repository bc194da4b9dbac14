"""A managed cluster whose GPU nodes start from zero."""

import sys

import pytest

from tests.support.processes import Started
from tests.support.services import RayCluster

PLACE = """
from types import SimpleNamespace
import actionrec.cluster.train
from actionrec.runs import workers
from actionrec.workspace import Workspace
from actionrec.recipe import load_recipe

actionrec.cluster.train.run_on_workers = lambda job, placement, report: print(list(placement[:2]))
job = SimpleNamespace(recipe=load_recipe("demo", ["train.workers=2", "train.device=gpu"]))
with Workspace("workspace") as space:
    workers.run(space, job, print)
"""


@pytest.mark.slow
@pytest.mark.ray
def test_workers_get_the_cores_of_gpu_nodes_that_come_later(tmp_path):
    with RayCluster({}) as cluster:
        cluster.add_node(cpus=1, env={"RAY_NODE_TYPE_NAME": "head"})
        with Started([sys.executable, "-c", PLACE], log=tmp_path / "log", env=cluster.env) as driver:
            driver.wait_until(lambda: "Waiting for the cluster to have 2 GPUs" in driver.stderr, "the wait")
            cluster.add_node(cpus=5, gpus=1)
            assert driver.result() == [2, 5]
