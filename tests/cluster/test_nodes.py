"""Commands on a Ray cluster of three nodes, with S3 and an MLflow server."""

import json
import shutil
from collections import defaultdict

import pytest
from mlflow import MlflowClient

from actionrec.fs import files
from tests.support.processes import Started, command_line, on_private_disk, wait_for
from tests.support.services import SECRET, RayCluster
from tests.support.stores import stored_rows
from tests.support.tiny import QUICK

pytestmark = pytest.mark.ray

ON_RAY = QUICK | {"ingest.engine": "auto", "train.workers": 2, "train.device": "auto", "train.epochs": 4}
DECODER, EXTRACTOR, TRAINER = "actionrec.extract.isolation", "ray::MapWorker", "ray::RayTrainWorker"
FEATURES = """
inputs:
  rgb:
    extract: {kind: features, fps: 4, backbone: test_resnet, pretrained: false, image: {size: 32}}
    sample: {mode: history, steps: 4, step_seconds: 0.25}
model: {kind: anticipation}
"""


@pytest.fixture
def start(ray_cluster, s3, tmp_path):
    """Starts a command on the cluster, with a workspace on S3."""
    started, workspace = [], s3.new_folder()

    def start(command, **env):
        settings = ray_cluster.env | {"ACTIONREC_WORKSPACE": workspace} | env
        started.append(Started(command, log=tmp_path / f"command{len(started)}", env=settings))
        return started[-1]

    start.workspace = workspace
    yield start
    for each in started:
        each.kill()


def watch(command, cluster):
    """The numbers of the nodes on which each kind of process is seen while the command runs."""
    seen = defaultdict(set)

    def look():
        for number, node in enumerate(cluster.nodes):
            for kind in (DECODER, EXTRACTOR, TRAINER):
                if node.family(kind):
                    seen[kind].add(number)
        return not command.running

    wait_for(look, "the command to end", seconds=900, every_seconds=0.5)
    return seen


@pytest.mark.slow
def test_the_whole_path_gives_a_local_runs_rows_and_scores(
    start, ray_cluster, s3, mlflow_uri, clips, tmp_path
):
    data = s3.upload(clips, s3.new_folder())
    tracking = {
        "MLFLOW_TRACKING_URI": mlflow_uri.replace("://", "://someone:dummypassword@"),
        "TMPDIR": str(tmp_path),
    }
    ingest = start(command_line("ingest", data, "-r", "demo", overrides=ON_RAY), **tracking)
    assert watch(ingest, ray_cluster)[DECODER] == {0}
    assert (ingest.result()["stored"], ingest.result()["rejected"]) == (60, [])
    train = start(command_line("train", data, "-r", "demo", overrides=ON_RAY), **tracking)
    assert watch(train, ray_cluster)[TRAINER] == {1, 2}
    trained = train.result()
    assert start(command_line("promote", "tiny"), **tracking).result()["promoted"]
    video = "wave/wave_000.mp4"
    predicted = start(command_line("predict", "tiny", f"{data}/{video}"), **tracking).result()

    here = {"ACTIONREC_WORKSPACE": str(tmp_path / "local")}
    command = command_line("train", clips, "-r", "demo", overrides=ON_RAY)
    with Started(command, log=tmp_path / "train", env=here) as local:
        assert trained["test"] == pytest.approx(local.result()["test"], abs=1e-3)
    with Started(command_line("predict", "tiny", clips / video), log=tmp_path / "predict", env=here) as local:
        assert predicted["scores"] == pytest.approx(local.result()["scores"], abs=1e-3)
    assert stored_rows(start.workspace) == stored_rows(here["ACTIONREC_WORKSPACE"])

    client = MlflowClient(mlflow_uri, mlflow_uri)
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    recorded = json.dumps([run.to_dictionary() for run in runs], default=repr) + repr(
        client.search_model_versions()
    )
    objects = [
        file.uri for file in files.list_files("s3://tests") if not file.uri.endswith(("mp4", "parquet"))
    ]
    logs = [path for pattern in ("*.log", "*.out", "*.err") for path in tmp_path.glob(pattern)]
    logs += filter(lambda path: path.is_file(), (ray_cluster.folder / "ray/session_latest/logs").rglob("*"))
    texts = [recorded.encode(), *files.read_many(objects), *(path.read_bytes() for path in logs)]
    assert any(uri.endswith("MLmodel") for uri in objects)
    assert not any(secret.encode() in text for text in texts for secret in (SECRET, "dummypassword"))


def test_networks_run_on_the_gpu_nodes_and_decoders_on_the_rest(start, ray_cluster, s3, clips, tmp_path):
    shutil.copytree(clips / "wave", tmp_path / "data")
    rows = [f"{path.name},wave,1.5,2" for path in sorted((tmp_path / "data").iterdir())]
    (tmp_path / "data/clips.csv").write_text("\n".join(["path,label,start_seconds,stop_seconds", *rows]))
    (tmp_path / "features.yaml").write_text(FEATURES)
    # The videos are on a disk that all the nodes share.
    ingest = start(command_line("ingest", tmp_path / "data/clips.csv", "-r", tmp_path / "features.yaml"))
    seen = watch(ingest, ray_cluster)
    assert ingest.result()["stored"] == 12
    assert seen[DECODER] == {0}
    assert seen[EXTRACTOR] and seen[EXTRACTOR] <= {1, 2}
    assert len(stored_rows(start.workspace)) == 12 * 4


@pytest.mark.slow
@pytest.mark.parametrize("what", ["workspace", "data", "database"])
def test_a_path_that_only_the_driver_sees_is_refused(start, s3, clips, tmp_path, what):
    private = tmp_path / "private"
    verb, data, env, advice = {
        "workspace": ("ingest", clips, {"ACTIONREC_WORKSPACE": str(private)}, "--workspace s3://"),
        "data": ("ingest", private / clips.name, {}, "Put DATA on S3"),
        "database": (
            "train",
            clips,
            {"MLFLOW_TRACKING_URI": f"sqlite:///{private}/runs.db"},
            "MLflow server",
        ),
    }[what]
    copying = ["sh", "-c", f'cp -r "{clips}" "{private}" && exec "$@"', "sh"]
    command = on_private_disk(private, copying + command_line(verb, data, "-r", "demo", overrides=ON_RAY))
    message = start(command or pytest.skip("no mount namespace can be made here"), **env).refusal()
    assert "cannot see" in message and str(private) in message and advice in message
    assert not files.list_files(f"{start.workspace}/store/sources")
    assert not [file for file in files.list_files(start.workspace) if ".probe" in file.uri]


@pytest.mark.slow
def test_ctrl_c_on_a_cluster_frees_its_nodes_and_closes_the_run(start, ray_cluster, mlflow_uri, clips):
    endless = ON_RAY | {"name": "stopped", "train.epochs": 10_000}
    train = start(
        command_line("train", clips, "-r", "demo", overrides=endless), MLFLOW_TRACKING_URI=mlflow_uri
    )
    train.wait_until(lambda: "loss" in train.stderr, "the first epoch")
    train.press_ctrl_c()
    assert train.wait() == 130
    wait_for(lambda: not train.family(), "the driver's processes to end", seconds=20)
    for kind in (DECODER, TRAINER, "ray::TrainController", "ray::PlacementGroupCleaner"):
        wait_for(lambda: not any(node.family(kind) for node in ray_cluster.nodes), kind, seconds=30)  # noqa: B023
    client = MlflowClient(mlflow_uri, mlflow_uri)
    (run,) = client.search_runs([client.get_experiment_by_name("stopped").experiment_id])
    assert run.info.status == "KILLED"


@pytest.mark.slow
def test_a_lone_head_waits_for_workers_and_names_the_settings_that_one_lacks(s3, clips, tmp_path):
    command = command_line("ingest", clips, "-r", "demo", "-w", s3.new_folder(), overrides=ON_RAY)
    with RayCluster(s3.env) as cluster:
        cluster.add_node(cpus=0)
        with Started(command, log=tmp_path / "first", env=cluster.env) as ingest:
            ingest.wait_until(lambda: "Waiting for the cluster" in ingest.stderr, "it began to wait")
            cluster.add_node(cpus=1, env={"AWS_SECRET_ACCESS_KEY": "dummywrong"})
            assert "lacks the driver's AWS_SECRET_ACCESS_KEY." in ingest.refusal()
            assert "dummy" not in ingest.stderr
    # A new head, because Ray goes on listing a killed node for a while.
    with RayCluster(s3.env) as cluster:
        cluster.add_node(cpus=0)
        with Started(command, log=tmp_path / "second", env=cluster.env) as ingest:
            ingest.wait_until(lambda: "Waiting for the cluster" in ingest.stderr, "it began to wait")
            cluster.add_node(cpus=1)
            assert ingest.result()["stored"] == 60
