"""Extractors that are neural networks: pooled features, and object scores."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import safetensors.torch
import simplejpeg
import torch
from torch import Tensor, nn

from actionrec.errors import ActionrecError, import_extra
from actionrec.extract.jobs import Batch
from actionrec.fs import files
from actionrec.models.backbones import create_encoder
from actionrec.models.weights import read_checkpoint, serialise
from actionrec.recipe.inputs import Features, Network, Objects
from actionrec.sampling.images import channels_of, normalised, picture_view
from actionrec.store.table import Row

# A Hugging Face detector's configuration travels as bytes among its weights, under this name.
_CONFIG = "actionrec.config"


def fetch_weights(settings: Network) -> bytes:
    """Download, read or draw the weights that `settings` names, in the form that `Extractor` loads."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if isinstance(settings, Features):
            return serialise(_encoder(settings, pretrained=settings.pretrained).state_dict())
        assert isinstance(settings, Objects)
        return serialise(_fetch_hub_detector(settings) if "/" in settings.detector else _fetch_rcnn(settings))


def keep_weights(weights: bytes, *, folder: str) -> str:
    """Put weights where workers find them, and return their digest."""
    digest = hashlib.sha256(weights).hexdigest()[:32]
    if not has_weights(folder, digest):
        files.write_bytes(weights_uri(folder, digest), weights, replace=False)
    return digest


def has_weights(folder: str, digest: str | None) -> bool:
    return bool(digest and files.stat(weights_uri(folder, digest)))


def weights_uri(folder: str, digest: str | None) -> str:
    return f"{folder}/{digest}.safetensors"


class Extractor:
    """Runs networks over captured pictures, loading each from `weights_folder` when first needed."""

    def __init__(self, weights_folder: str, device: str | None = None) -> None:
        self.weights_folder = weights_folder
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._networks: dict[Network, nn.Module] = {}

    @torch.inference_mode()
    def rows(self, settings: Network, pictures: Sequence[Row]) -> list[np.ndarray]:
        if settings not in self._networks:
            state = safetensors.torch.load(
                files.read_bytes(weights_uri(self.weights_folder, settings.digest))
            )
            self._networks[settings] = _build(settings, state).to(self.device).eval()
        size = (64 if self.device.type == "cuda" else 16) // (4 if isinstance(settings, Objects) else 1)
        batches = (pictures[start : start + size] for start in range(0, len(pictures), size))
        network = self._networks[settings]
        # TF32 would give a GPU's store other rows than `predict` computes.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return [row for batch in batches for row in network(batch, self.device).float().cpu().numpy()]

    def store(self, batches: list[Batch]) -> None:
        for batch in batches:
            settings = batch.table.settings
            assert isinstance(settings, Network)
            # One source at a time, since its pictures share a size.
            by_source: dict[str, list[Row]] = {}
            for each in batch.extracted:
                by_source.setdefault(each.source, []).extend(each.rows)
            rows = {source: iter(self.rows(settings, pictures)) for source, pictures in by_source.items()}
            for each in batch.extracted:
                each.rows[:] = [next(rows[each.source]) for _ in each.rows]
            batch.commit()


def _build(settings: Network, state: dict[str, Tensor]) -> nn.Module:
    if isinstance(settings, Features):
        return _PooledFeatures(settings, state)
    assert isinstance(settings, Objects)
    return (_HubDetector if _CONFIG in state else _FasterRcnn)(settings, state)


def _encoder(settings: Features, *, pretrained: bool) -> nn.Module:
    channels = channels_of(settings.pictures, settings.image, stack=settings.stack)
    return create_encoder(settings.backbone, shape=(channels, *settings.image.shape), pretrained=pretrained)


class _PooledFeatures(nn.Module):
    def __init__(self, settings: Features, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.settings = settings
        self.encoder = _encoder(settings, pretrained=False)
        self.encoder.load_state_dict(state)

    def forward(self, pictures: Sequence[Row], device: torch.device) -> Tensor:
        stacks = [each if isinstance(each, list) else [each] for each in pictures]
        view = picture_view(stacks, self.settings.pictures, self.settings.image, rng=None)
        return self.encoder(normalised(*(torch.from_numpy(part).to(device) for part in view)))


def _class_sums(detections: list[dict[str, Tensor]], *, classes: int) -> Tensor:
    """(B, classes): the confidences of each picture's detections, summed by class."""
    sums = [torch.bincount(each["labels"], each["scores"], minlength=classes) for each in detections]
    return torch.stack([each.float() for each in sums])


def _rcnn(settings: Objects, **options: Any) -> nn.Module:
    from torchvision import models

    names = [name for name in models.list_models(models.detection) if name.startswith("fasterrcnn")]
    if settings.detector not in names:
        raise ActionrecError(
            f"Unknown detector {settings.detector!r}. Choose one of {', '.join(names)}, "
            "or a Hugging Face detector such as facebook/detr-resnet-50."
        )
    sizes = {"min_size": settings.short_side, "max_size": 2 * settings.short_side}
    options |= {"weights_backbone": None, "box_score_thresh": settings.min_confidence}
    return models.get_model(settings.detector, **sizes, **options)


def _fetch_rcnn(settings: Objects) -> dict[str, Tensor]:
    if settings.weights:
        state = read_checkpoint(files.read_bytes(files.absolute(settings.weights)), name=settings.weights)
        return _FasterRcnn(settings, state).detector.state_dict()
    try:
        return _rcnn(settings, weights="DEFAULT" if settings.pretrained else None).state_dict()
    except OSError as error:
        raise ActionrecError(
            f"Cannot download the weights of {settings.detector} ({error}). Check the network, or name a "
            "file in the input's extract.weights."
        ) from error


class _FasterRcnn(nn.Module):
    def __init__(self, settings: Objects, state: dict[str, Tensor]) -> None:
        super().__init__()
        try:
            self.classes = len(state["roi_heads.box_predictor.cls_score.weight"])
            self.detector = _rcnn(settings, num_classes=self.classes)
            self.detector.load_state_dict(state)
        except (KeyError, RuntimeError) as error:
            raise ActionrecError(
                f"{settings.weights} does not hold the weights of a {settings.detector}: {error!s:.200}"
            ) from error

    def forward(self, pictures: Sequence[bytes], device: torch.device) -> Tensor:
        images = [torch.from_numpy(simplejpeg.decode_jpeg(each)).to(device) for each in pictures]
        detections = self.detector([image.permute(2, 0, 1) / 255 for image in images])
        return _class_sums(detections, classes=self.classes)[:, 1:]  # class 0 is the background


def _fetch_hub_detector(settings: Objects) -> dict[str, Tensor]:
    transformers = import_extra("transformers", extra="detr")
    try:
        detector = transformers.AutoModelForObjectDetection.from_pretrained(settings.detector)
        processor = transformers.AutoImageProcessor.from_pretrained(settings.detector)
    except (OSError, ValueError) as error:
        raise ActionrecError(
            f"Cannot load the detector {settings.detector} from huggingface.co: {error!s:.200} "
            "Check its name and the network."
        ) from error
    model = json.loads(detector.config.to_json_string(use_diff=False))
    config = {"model": model, "processor": json.loads(processor.to_json_string())}
    text = json.dumps(config, sort_keys=True).encode()
    return detector.state_dict() | {_CONFIG: torch.frombuffer(bytearray(text), dtype=torch.uint8)}


class _HubDetector(nn.Module):
    def __init__(self, settings: Objects, state: dict[str, Tensor]) -> None:
        super().__init__()
        transformers = import_extra("transformers", extra="detr")
        config = json.loads(state.pop(_CONFIG).numpy().tobytes())
        self.settings = settings
        self.detector = transformers.AutoModelForObjectDetection.from_config(
            transformers.AutoConfig.for_model(**config["model"])
        )
        self.detector.load_state_dict(state)
        processor = getattr(transformers, config["processor"]["image_processor_type"])
        self.processor = processor.from_dict(config["processor"])

    def forward(self, pictures: Sequence[bytes], device: torch.device) -> Tensor:
        images, side = [simplejpeg.decode_jpeg(each) for each in pictures], self.settings.short_side
        size = {"shortest_edge": side, "longest_edge": 2 * side}
        inputs = self.processor(images=images, size=size, return_tensors="pt").to(device)
        detections = self.processor.post_process_object_detection(
            self.detector(**inputs), threshold=self.settings.min_confidence
        )
        return _class_sums(detections, classes=self.detector.config.num_labels)


def storing_extractor(weights_folder: str) -> Callable[[list[Batch]], None]:
    """The second step of a job whose tables need networks."""
    return Extractor(weights_folder).store
