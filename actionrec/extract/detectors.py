"""The detectors of the `objects` extractor: torchvision's Faster R-CNNs, and Hugging Face's."""

import json
from collections.abc import Sequence
from typing import Any, Protocol

import safetensors.torch
import simplejpeg
import torch
from torch import Tensor, nn

from actionrec.errors import ActionrecError, import_extra
from actionrec.fs import files
from actionrec.models.weights import read_checkpoint

# A Hugging Face detector's configuration travels as bytes among its weights, under this name.
_CONFIG = "actionrec.config"


class Detection(Protocol):
    """The fields of `Objects` that say what to detect with."""

    @property
    def detector(self) -> str: ...
    @property
    def weights(self) -> str | None: ...
    @property
    def pretrained(self) -> bool: ...
    @property
    def short_side(self) -> int: ...
    @property
    def min_confidence(self) -> float: ...


def fetch_detector(settings: Detection) -> dict[str, Tensor]:
    return _fetch_hub_detector(settings) if "/" in settings.detector else _fetch_rcnn(settings)


def build_detector(settings: Detection, weights: bytes) -> nn.Module:
    state = safetensors.torch.load(weights)
    return (_HubDetector if _CONFIG in state else _FasterRcnn)(settings, state)


def _class_sums(detections: list[dict[str, Tensor]], *, classes: int) -> Tensor:
    """(B, classes): the confidences of each picture's detections, summed by class."""
    sums = [torch.bincount(each["labels"], each["scores"], minlength=classes) for each in detections]
    return torch.stack([each.float() for each in sums])


def _rcnn(settings: Detection, **options: Any) -> nn.Module:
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


def _fetch_rcnn(settings: Detection) -> dict[str, Tensor]:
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
    def __init__(self, settings: Detection, state: dict[str, Tensor]) -> None:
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


def _fetch_hub_detector(settings: Detection) -> dict[str, Tensor]:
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
    def __init__(self, settings: Detection, state: dict[str, Tensor]) -> None:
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
