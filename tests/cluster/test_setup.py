"""What is decided or refused before any work, with no service running."""

import os

import pytest

from actionrec.cluster import reach
from actionrec.cluster.placement import Placement, place_workers, spared_from_decoding
from actionrec.cluster.session import Node
from actionrec.errors import ActionrecError
from actionrec.fs import cache, files
from actionrec.recipe.training import Training
from tests.support.processes import free_ports

HEAD, CPU, GPU = Node("head", 0, 0), Node("cpu", 16, 0), Node("gpu", 8, 2)


@pytest.mark.parametrize(
    ("device", "nodes", "expected"),
    [
        ("auto", [HEAD, CPU, GPU], Placement(2, 4, True)),
        ("cpu", [HEAD, CPU, GPU], Placement(2, 8, False)),
        ("auto", [HEAD], Placement(2, 1, False)),
        ("gpu", [HEAD], Placement(2, 3, True)),
    ],
)
def test_workers_share_what_there_is_or_will_be(device, nodes, expected):
    assert place_workers(Training(workers=2, device=device), nodes, can_grow=True) == expected


def test_a_fixed_cluster_that_is_too_small_is_refused():
    with pytest.raises(ActionrecError, match="needs a GPU each, but there are 2"):
        place_workers(Training(workers=3), [CPU, GPU])


def test_gpu_nodes_decode_only_if_they_hold_most_cores():
    assert spared_from_decoding([HEAD, CPU, GPU]) == ["gpu"]
    assert spared_from_decoding([Node("head", 2, 0), GPU]) == []


def test_a_node_without_the_endpoint_sends_no_request(monkeypatch):
    drivers = reach.aws_digests()
    monkeypatch.setattr(reach, "files", type("NoRequests", (), {"is_remote": files.is_remote}))
    monkeypatch.setattr(reach, "aws_digests", dict)
    problem = reach.find_problem({"s3://bucket/file": ""}, drivers)
    assert problem.startswith("lacks the driver's AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID")
    assert "dummy" not in problem + str(drivers)


def test_keys_in_a_location_are_refused_without_being_quoted():
    with pytest.raises(ActionrecError, match="may not hold keys") as raised:
        files.absolute("s3://dummy:dummy/secret@bucket/clips")
    assert "dummy" not in str(raised.value)
    assert files.absolute("s3://bucket/10:30@home.mp4") == "s3://bucket/10:30@home.mp4"


@pytest.mark.parametrize("scheme", ["http", "postgresql", "unknown"])
def test_a_wrong_tracking_address_is_refused_without_its_password(scheme, monkeypatch, tmp_path, caplog):
    from actionrec.tracking.backend import Backend

    uri = f"{scheme}://someone:dummy%2Fpassword@127.0.0.1:{free_ports(1)[0]}"
    monkeypatch.setattr(os, "environ", os.environ | {"MLFLOW_TRACKING_URI": uri})
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(ActionrecError, match=f"Cannot use MLflow at {scheme}://127.0.0.1") as raised:
        Backend(str(tmp_path), create=True)
    assert "dummy" not in str(raised.value) + caplog.text


@pytest.mark.parametrize("text", ["20GB", "-1", "nan"])
def test_a_cache_limit_must_be_a_number(text, monkeypatch):
    monkeypatch.setenv("ACTIONREC_CACHE_GB", text)
    with pytest.raises(ActionrecError, match="Expected a number of gigabytes"):
        cache.limit_bytes()


def test_a_listing_follows_links_but_not_round_a_loop(tmp_path):
    for name in ("data/run/a.mp4", "elsewhere/b.mp4"):
        files.write_bytes(str(tmp_path / name), b"x")
    links = {
        "data/walk": "elsewhere",
        "data/run/itself": "data/run",
        "data/run/top": ".",
        "elsewhere/back": "data",
        "data/knot": "data/knot",
        "data/dangling": "nothing",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    found = files.list_files(str(tmp_path / "data"))
    expected = {"dangling": 0, "run/a.mp4": 1, "walk/b.mp4": 1}
    assert {file.uri.removeprefix(f"{tmp_path}/data/"): file.size for file in found} == expected
