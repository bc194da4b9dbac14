"""The safety properties of the deployment files."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from actionrec.recipe import load_recipe

ROOT = Path(__file__).parent.parent
SERVICES = yaml.safe_load((ROOT / "infra/compose.yaml").read_text())["services"]
JOB = yaml.safe_load((ROOT / "infra/rayjob.yaml").read_text())["spec"]
CLUSTER = JOB["rayClusterSpec"]
GROUPS = {group["groupName"]: group for group in CLUSTER["workerGroupSpecs"]}
PODS = [group["template"]["spec"] for group in (CLUSTER["headGroupSpec"], *GROUPS.values())]


def instructions(name):
    text = (ROOT / "infra/Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


IMAGE_ENV = dict(each.split("=", 1) for line in instructions("ENV") for each in shlex.split(line))


def test_the_image_keeps_ray_from_calling_out():
    assert any(
        f"echo '{{}}' > {IMAGE_ENV['HOME']}/ray_bootstrap_config.yaml" in run for run in instructions("RUN")
    )
    expected = {
        "RAY_AUTH_MODE": "token",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    assert expected.items() <= IMAGE_ENV.items()


def test_the_image_is_pinned_and_not_root():
    installs = [run for run in instructions("RUN") if "pip install" in run]
    assert "--requirement requirements.txt" in installs[0]
    assert "--no-deps" in installs[1]
    assert int(instructions("USER")[-1]) == PODS[0]["securityContext"]["runAsUser"] > 0


def test_secrets_and_data_stay_out_of_builds_and_commits():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    assert not any(rule.startswith(("!infra", "!.", "!*")) for rule in rules)
    assert ".env" in (ROOT / "infra/.gitignore").read_text().split()


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_closed_and_has_no_default_secret(name):
    service = SERVICES[name]
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    assert not {"network_mode", "privileged", "user"} & set(service)
    secrets = [value for key, value in service["environment"].items() if re.search("KEY|PASSWORD|TOKEN", key)]
    assert secrets
    assert all(re.fullmatch(r"\$\{\w+:\?[^}]+\}", value) for value in secrets)
    assert not re.search(r"://[^/ ]*:[^/ ]*@|PASSWORD|TOKEN", " ".join(service.get("command", ())))


@pytest.mark.parametrize("name", ["ray-head", "ray-worker"])
def test_ray_has_a_token_and_the_image_as_it_is(name):
    service = SERVICES[name]
    assert service["build"]["dockerfile"] == "infra/Dockerfile"
    assert "RAY_AUTH_TOKEN" in service["environment"]
    assert not set(service["environment"]) & set(IMAGE_ENV)
    assert not any(IMAGE_ENV["HOME"] in volume for volume in service.get("volumes", ()))


def test_storage_sends_no_telemetry_and_offers_only_its_gateway():
    assert {"-master.telemetry=false", "-ip.bind=127.0.0.1"} <= set(SERVICES["s3"]["command"])
    assert SERVICES["s3"]["ports"] == ["127.0.0.1:8333:8333"]
    assert "ports" not in SERVICES["postgres"]


def test_the_ray_job_is_closed_and_not_root():
    assert CLUSTER["authOptions"] == {"mode": "token"}
    assert CLUSTER["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not {"enableIngress", "headService"} & set(CLUSTER["headGroupSpec"])
    for pod in PODS:
        assert pod["securityContext"]["runAsNonRoot"]
        assert "hostNetwork" not in pod
        for container in pod["containers"]:
            assert container["securityContext"]["allowPrivilegeEscalation"] is False
            assert not {"env", "ports"} & set(container)


def test_the_ray_job_can_scale_to_what_its_command_needs():
    _, _, _, _, recipe, *overrides = shlex.split(JOB["entrypoint"])
    train = load_recipe(recipe, overrides).train
    assert CLUSTER["enableInTreeAutoscaling"]
    assert all(group["minReplicas"] <= group["replicas"] < group["maxReplicas"] for group in GROUPS.values())
    limits = GROUPS["gpu"]["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert train.device == "gpu"
    assert GROUPS["gpu"]["maxReplicas"] * int(limits["nvidia.com/gpu"]) >= train.workers
    assert f"ray=={CLUSTER['rayVersion']}" in (ROOT / "requirements.txt").read_text().split()


@pytest.mark.parametrize("group", GROUPS)
def test_workers_have_shared_memory_for_their_loaders(group):
    pod = GROUPS[group]["template"]["spec"]
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    assert {"name": mounts["/dev/shm"], "emptyDir": {"medium": "Memory"}} in pod["volumes"]
