"""The wheel as a user gets it, outside the checkout. `make test-installed` makes its environment."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.ray]

# In a namespace with only loopback, every attempt to reach another address fails for want of a route, and the
# kernel counts it, whichever process made it. A name lookup through a loopback resolver meets a closed port.
STRAYS = """
import json, socket, subprocess, sys

def strays():
    lines = [line.split() for line in open("/proc/net/snmp")]
    rows = zip(lines[::2], lines[1::2])
    v4 = {names[0] + n: int(v) for names, values in rows for n, v in zip(names[1:], values[1:])}
    try:
        v6 = {name: int(value) for name, value in map(str.split, open("/proc/net/snmp6"))}
    except FileNotFoundError:
        v6 = {}
    return v4["Ip:OutNoRoutes"] + v4["Udp:NoPorts"] + v6.get("Ip6OutNoRoutes", 0) + v6.get("Udp6NoPorts", 0)

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
counted = strays()
socket.socket(type=socket.SOCK_DGRAM).connect_ex(("192.0.2.1", 9))  # sends nothing, but must be counted
output = {"code": done.returncode, "out": done.stdout, "err": done.stderr}
print(json.dumps(output | {"strays": counted, "control": strays()}))
"""
NAMESPACE = ["unshare", "--net", "--map-root-user"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with a link `site` to the environment, and the variables of a user with an empty home."""
    if not (site := os.environ.get("ACTIONREC_TEST_INSTALLED")):
        pytest.skip("run `make test-installed`")
    folder = tmp_path_factory.mktemp("installed")
    (folder / "site").symlink_to(Path(site).resolve())
    (folder / "home").mkdir()
    # None of the test suite's own guards: the product must bring them.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MLFLOW", "HF_", "RAY", "AWS", "PYTHONPATH"))
    }
    env = {name: value for name, value in env.items() if name not in ("CI", "PYTEST_CURRENT_TEST")}
    return folder, env | {"HOME": str(folder / "home")}


def test_the_wheel_finds_its_recipes(installed):
    folder, env = installed
    code = "import actionrec; print(actionrec.__file__, *actionrec.recipes())"
    module, *recipes = subprocess.check_output(
        [folder / "site/bin/python", "-c", code], cwd=folder, env=env, text=True
    ).split()
    assert Path(module).resolve().is_relative_to((folder / "site").resolve())
    assert recipes == sorted(path.stem for path in Path(__file__).parent.parent.glob("workflows/*.yaml"))


def test_the_default_recipe_trains_and_predicts(installed, tmp_path):
    from actionrec.synthetic.generate import write_clips

    folder, env = installed
    # It downloads a backbone, so it has the developer's own home and settings for the model hub.
    env = env | {
        name: value for name, value in os.environ.items() if name.startswith("HF_") or name == "HOME"
    }

    def run(*arguments):
        command = [folder / "site/bin/actionrec", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=env, timeout=900))

    trained = run("train", write_clips(tmp_path / "clips", per_class=5, seed=0))
    tested = pq.read_table(next(tmp_path.rglob("predictions.parquet"))).to_pylist()
    assert trained["test"]["count"] == len(tested) > 0
    assert run("predict", trained["model"], tested[0]["path"])["label"] == tested[0]["predicted"]


def test_the_demo_learns_and_connects_to_nothing_but_loopback(installed):
    if sys.platform != "linux" or subprocess.run([*NAMESPACE, "true"]).returncode:
        assert not os.environ.get("ACTIONREC_REQUIRE_SERVICES"), "cannot make a network namespace"
        pytest.skip("cannot make a network namespace")
    folder, env = installed
    command = [*NAMESPACE, sys.executable, "-c", STRAYS, folder / "site/bin/actionrec", "demo", "--json"]
    run = json.loads(subprocess.check_output(command, cwd=folder, env=env, timeout=900))
    assert run["code"] == 0, run["err"]
    assert (run["strays"], run["control"]) == (0, 1)
    result = json.loads(run["out"])
    assert result["test"]["top1"] >= 0.9 and result["prediction"]["label"] == result["expected"]
    assert [path for path in (folder / "home").rglob("*") if path.is_file()] == []
    assert not any(word in run["err"] for word in ("INFO", "WARNING", "Warning", "Traceback")), run["err"]

    readme = (Path(__file__).parent.parent / "README.md").read_text()
    quick_start = re.findall(r"^\$ (actionrec \w+ demo\b.*)\n(\S+ \S+)", readme, re.MULTILINE)
    assert quick_start
    for line, start in quick_start:
        printed = subprocess.check_output(f"{folder}/site/bin/{line}", shell=True, cwd=folder, env=env)
        assert printed.decode().startswith(start)

    moved = shutil.move(folder / "actionrec-workspace", folder / "moved")
    predict = [
        folder / "site/bin/actionrec",
        "predict",
        "demo",
        f"{moved}/demo/new.mp4",
        "--json",
        "-w",
        moved,
    ]
    assert json.loads(subprocess.check_output(predict, cwd=folder, env=env))["label"] == result["expected"]
