"""Registered models: adding versions and finding them."""

import atexit
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse

import mlflow
from mlflow.exceptions import MlflowException

from actionrec.errors import ActionrecError, unknown_name
from actionrec.tracking.backend import EXISTING, MISSING, Backend, allowing, no_models, pages
from actionrec.tracking.database import BUNDLE
from actionrec.tracking.runs import Run
from actionrec.tracking.serving import SIGNATURE

CHAMPION, CHALLENGER = "champion", "challenger"
_REGISTERED = re.compile(r"(?:models:/)?(?P<name>\w[\w.\-]*)(?:/(?P<version>\d+|latest)|@(?P<alias>[\w-]+))?")
_EXPECTED = "MODEL comes first, as NAME or models:/NAME/3. `actionrec inspect` lists them."
# actionrec is left out: it is not on PyPI, where that name could bring a stranger's package.
_REQUIREMENTS = ("mlflow", "torch", "torchvision", "timm", "av", "numba")


class Version(NamedTuple):
    name: str
    number: int

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


def register(run: Run, name: str, bundle: Path, *, tags: Mapping[str, str], description: str) -> Version:
    """Log the bundle as a pyfunc model, and make it the newest version of `name` and its challenger."""
    client = run.client
    # The hashes and groups are too many for tags, so a tag names their file.
    lineage = f"runs:/{run.id}/model/artifacts/{BUNDLE}/lineage.json"
    tags = {**tags, "recipe": f"runs:/{run.id}/recipe.yaml", "lineage": lineage}
    # MLflow advises an input example, which would have to be a video.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        mlflow.pyfunc.save_model(
            f"{folder}/model",
            python_model=str(Path(__file__).with_name("pyfunc_entry.py")),
            artifacts={BUNDLE: str(bundle.rename(bundle.with_name(BUNDLE)))},
            signature=SIGNATURE,
            pip_requirements=[
                f"{each}=={metadata.version(each).partition('+')[0]}" for each in _REQUIREMENTS
            ],
        )
        # A run that resumes just after registering must neither register again nor change that version.
        if not (made := client.search_model_versions(f"run_id = '{run.id}'")):
            run.backend.files_of(run.id).log_artifacts(f"{folder}/model", "model")
    with allowing(EXISTING):
        client.create_registered_model(name)
    source = f"{client.get_run(run.id).info.artifact_uri}/model"
    version = (
        made[0] if made else client.create_model_version(name, source, run.id, tags, description=description)
    )
    client.set_registered_model_alias(name, CHALLENGER, version.version)
    return Version(name, int(version.version))


def aliases(backend: Backend, name: str) -> dict[str, int]:
    with allowing(MISSING):
        named = backend.client.get_registered_model(name).aliases
        return {alias: int(number) for alias, number in named.items()}
    if known := [each.name for each in pages(backend.client.search_registered_models)]:
        raise ActionrecError(unknown_name("model", name, known))
    raise no_models(backend.place)


def is_registered_name(model: str) -> bool:
    """Whether `model` is NAME, NAME/3 or NAME@alias, with or without `models:/`, and not a saved model."""
    return bool(_REGISTERED.fullmatch(model)) and not os.path.isfile(f"{model}/MLmodel")


def find_version(backend: Backend, model: str) -> Version:
    """The version that `model` means. A bare name means its champion, or else its newest version."""
    match = _REGISTERED.fullmatch(model)
    if not match:
        raise ActionrecError(f"{model!r} is not a model's name. {_EXPECTED}")
    name, number, alias = match.group("name", "version", "alias")
    named = aliases(backend, name)
    if alias and alias not in named:
        raise ActionrecError(f"For {name}: " + unknown_name("alias", alias, named))
    if alias or (not number and CHAMPION in named):
        return Version(name, named[alias or CHAMPION])
    wanted = f" AND version_number = {number}" if number not in (None, "latest") else ""
    found = backend.client.search_model_versions(f"name = '{name}'{wanted}", 1, ["version_number DESC"])
    if not found:
        raise ActionrecError(
            f"{name} has no version{' ' + number if wanted else 's'}. See `actionrec inspect`."
        )
    return Version(name, int(found[0].version))


def read_run_file(backend: Backend, version: Version, name: str) -> bytes | None:
    """A file of the run that trained `version`, or None if the run or the file is gone."""
    run_id = backend.client.get_model_version(version.name, str(version.number)).run_id
    with allowing(MISSING), tempfile.TemporaryDirectory() as folder:
        if run_id and any(each.path == name for each in backend.files_of(run_id).list_artifacts()):
            return Path(backend.files_of(run_id).download_artifacts(name, folder)).read_bytes()
    return None


def load_served(bundle: Path) -> Any:
    """The model around a fetched bundle, loaded as `mlflow models serve` would."""
    return mlflow.pyfunc.load_model(str(bundle.parent.parent), suppress_warnings=True)


def fetch_bundle(backend: Backend | None, model: Version | str) -> Path:
    """The local folder of a model's bundle. `model` may also be any MLflow URI, or a saved model's folder."""
    try:
        if isinstance(model, Version):
            assert backend is not None
            model = backend.client.get_model_version_download_uri(model.name, str(model.number))
        uri, copy = backend.uri if backend else None, None
        if urlparse(model).scheme not in ("", "file"):  # MLflow never removes a folder that it chose itself
            copy = tempfile.mkdtemp(prefix="actionrec-model-")
            atexit.register(shutil.rmtree, copy, ignore_errors=True)
        folder = mlflow.artifacts.download_artifacts(model, dst_path=copy, tracking_uri=uri, registry_uri=uri)
    except (MlflowException, OSError) as error:
        raise ActionrecError(
            f"Cannot fetch the model {model}: {str(error).rstrip('.')}. {_EXPECTED}"
        ) from error
    bundle = Path(folder, "artifacts", BUNDLE)
    if not bundle.is_dir():
        raise ActionrecError(f"{model} is not a model that actionrec trained. {_EXPECTED}")
    return bundle
