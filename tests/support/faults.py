"""Breaks things during ingest and training, and checks that nothing is lost.

A Ray head, two worker nodes and SeaweedFS run on loopback. The seed chooses the order of the faults, their
victims, and how many of the work's own requests to S3 pass before each, so each strikes work under way.
"""

import hashlib
import itertools
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from actionrec.cluster.session import environment
from actionrec.fs import files
from tests.support.copies import write_copies
from tests.support.processes import Started, command_line, kill
from tests.support.services import RayCluster
from tests.support.stores import stored_rows
from tests.support.tiny import QUICK_RGB

KINDS = ("worker", "node", "driver", "s3")
CLIPS_A_ROUND = 400
ROWS_A_CLIP = 3  # half a second at five frames a second
STEPS_A_FAULT = 12
SETTINGS = QUICK_RGB | {"ingest.engine": "ray"}


class Trial:
    def __init__(self, folder: Path, s3, cluster: RayCluster, seed: int) -> None:
        self.folder, self.s3, self.cluster, self.random = folder, s3, cluster, random.Random(seed)
        self.data, self.workspace, self.tally = s3.new_folder(), s3.new_folder(), Counter()
        self.hashes: dict[str, str] = {}
        """Each uploaded clip's name in the store, by its path in a request."""
        self.commands = itertools.count()
        cluster.add_node(cpus=0)
        self.nodes = [cluster.add_node(cpus=1) for _ in range(2)]

    def start(self, *arguments: str, **settings: object) -> Started:
        command = command_line(*arguments, "-w", self.workspace, overrides=SETTINGS | settings)
        env = self.cluster.env | {"MLFLOW_TRACKING_URI": self.tracking, "TMPDIR": str(self.folder)}
        started = Started(command, log=self.folder / f"command{next(self.commands)}", env=env)
        return self.cluster.enter_context(started)

    @property
    def tracking(self) -> str:
        return f"sqlite:///{self.folder}/mlflow.db"

    def requests(self, method: str, part: str, since: int = 0) -> list[str]:
        """The objects asked for. A listing's query can name one too, and does not count."""
        asked = ((verb, path.partition("?")[0]) for verb, path in self.s3.proxy.requests[since:])
        return [path for verb, path in asked if verb == method and part in path]

    def passes(self, driver: Started, method: str, part: str, count: int) -> bool:
        """Wait for `count` more such requests. False if the command ends first."""
        since = len(self.s3.proxy.requests)
        while driver.running and len(self.requests(method, part, since)) < count:
            time.sleep(0.02)
        return driver.running

    def strike(self, kind: str, driver: Started, *, worker: str) -> bool:
        """False if there was no victim at this moment."""
        busy = [(node, pid) for node in self.nodes for pid in node.family(worker)]
        if not busy:
            return False
        node, pid = self.random.choice(busy)
        if kind == "worker":
            kill(pid)
        elif kind == "node":
            node.kill()
            self.nodes[self.nodes.index(node)] = self.cluster.add_node(cpus=1)
        elif kind == "driver":
            kill(driver.process.pid)
            driver.wait()
        else:
            with self.s3.proxy.cut():
                time.sleep(self.random.uniform(1, 5))
        self.tally[kind] += 1
        print(f"fault {sum(self.tally[each] for each in KINDS)}: {kind} ({worker})", flush=True)
        return True

    def add_clips(self) -> None:
        batch = self.folder / f"clips{len(self.hashes)}"
        write_copies(batch, range(len(self.hashes), len(self.hashes) + CLIPS_A_ROUND))
        self.s3.upload(batch, self.data)
        for path in batch.rglob("*.mp4"):
            name = f"{self.data.removeprefix('s3:/')}/{path.relative_to(batch)}"
            self.hashes[name] = hashlib.sha256(path.read_bytes()).hexdigest()[:32]

    def ingest(self, faults: list[str]) -> None:
        """Ingest new clips to the end, taking from `faults` for as long as it lasts."""
        earlier = len(self.hashes)
        self.add_clips()
        driver = None
        while driver is None or driver.wait() < 0:
            if driver:  # the tasks of a killed driver live a moment longer
                driver.kill()
                while any(node.family("ray::Map") for node in self.nodes):
                    time.sleep(0.2)
            finished, since = {row[1] for row in stored_rows(self.workspace)}, len(self.s3.proxy.requests)
            driver = self.start("ingest", self.data, "-r", "tsn-rgb")
            self.tally["clips kept over a restart"] += len(finished) - earlier
            while faults and driver.running:
                if faults[-1] == "driver":  # once there is finished work that its successor could redo
                    self.passes(driver, "PUT", "/index/", 1)
                due = self.passes(driver, "GET", ".mp4", self.random.randint(5, 60))
                if due and self.strike(faults[-1], driver, worker="ray::Map"):
                    faults.pop()
            driver.wait()
            redone = finished & {self.hashes[path] for path in self.requests("GET", ".mp4", since)}
            assert not redone, f"{len(redone)} clips that were in the store were read again"
        summary = driver.result()
        assert (summary["stored"] + summary["reused"], summary["rejected"]) == (len(self.hashes), []), summary
        assert summary["reused"] >= len(finished), summary
        found = Counter(row[1:3] for row in stored_rows(self.workspace))
        assert found == Counter(itertools.product(self.hashes.values(), range(ROWS_A_CLIP))), (
            "not exactly once"
        )

    def train(self, faults: list[str]) -> None:
        from mlflow import MlflowClient

        clips = [f"s3:/{path},{number % 2},train" for number, path in enumerate(sorted(self.hashes)[:8])]
        (self.folder / "train.csv").write_text("\n".join(["path,label,split", *clips]))
        planned, since = len(faults), len(self.s3.proxy.requests)
        epochs = STEPS_A_FAULT * (planned + 1)  # of one step each
        settings = {"train.workers": 2, "train.epochs": epochs, "train.checkpoint_seconds": 0}
        settings |= {"train.cached_views": 0, "train.select": "last", "data.val_fraction": 0}
        driver = None
        while driver is None or driver.wait() < 0:
            driver = self.start("train", str(self.folder / "train.csv"), "-r", "tsn-rgb", **settings)
            while faults and self.passes(driver, "PUT", "checkpoint.pt", self.random.randint(3, 6)):
                if self.strike(faults[-1], driver, worker="ray::RayTrainWorker"):
                    faults.pop()
        result, client = driver.result(), MlflowClient(self.tracking, self.tracking)
        assert not faults, "training ended before its faults"
        (run,) = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
        assert (run.info.run_id, run.info.status) == (result["run_id"], "FINISHED")
        assert result["model"] == "models:/tiny/1"
        logged = sorted(each.step for each in client.get_metric_history(result["run_id"], "train_loss"))
        assert logged == list(range(1, epochs + 1)), logged
        # Each step saves once, and so does the end of the stage. A fault may cost the step in progress.
        self.tally["steps redone"] = len(self.requests("PUT", "checkpoint.pt", since)) - epochs - 1
        assert 0 <= self.tally["steps redone"] <= planned, self.tally
        assert not files.list_files(f"{self.workspace}/runs")


def run(s3, *, ingest_faults: int, train_faults: int, seed: int) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder, RayCluster(s3.env) as cluster, environment(s3.direct_env):
        trial = Trial(Path(folder), s3, cluster, seed)

        def schedule(count: int) -> list[str]:
            """Each kind once, and then a mixture with more of those that are quick to recover from."""
            mixture = (*KINDS, "worker", "s3", "s3")
            later = (trial.random.sample(mixture, len(mixture)) for _ in range(count))
            return list(
                itertools.islice(itertools.chain(trial.random.sample(KINDS, len(KINDS)), *later), count)
            )

        faults = schedule(ingest_faults)
        while faults or not trial.hashes:
            trial.ingest(faults)
            print(f"{len(trial.hashes)} clips are in the store, each exactly once", flush=True)
        if train_faults:
            trial.train(schedule(train_faults))
        return dict(trial.tally, clips=len(trial.hashes))
