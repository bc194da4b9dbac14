"""The `inputs` part of a recipe: what is extracted for each of a model's inputs, and how it is sampled."""

from typing import Annotated, Any, ClassVar, Literal, Self, SupportsIndex

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from actionrec.errors import unknown_name
from actionrec.recipe.section import Section
from actionrec.recipe.user_code import find_class

Side = Annotated[int, Field(ge=8, le=4096)]
Rate = Annotated[float, Field(gt=0, le=4000)]
Count = Annotated[int, Field(ge=1, le=4096)]
InputKind = Literal["frames", "flow", "skeletons", "features", "embeddings", "motion"]
SourceKind = str
"""A key of `actionrec.extract.sources.SOURCES`."""

# By name, so that a command imports only the extractors that it uses.
EXTRACTORS = {
    "frames": "actionrec.extract.kinds.frames:Frames",
    "flow": "actionrec.extract.kinds.flow:Flow",
    "skeletons": "actionrec.extract.kinds.skeletons:Skeletons",
    "arrays": "actionrec.extract.kinds.arrays:Arrays",
    "lmdb": "actionrec.extract.kinds.lmdb:Lmdb",
    "features": "actionrec.extract.kinds.features:Features",
    "embeddings": "actionrec.extract.kinds.embeddings:Embeddings",
    "motion": "actionrec.extract.kinds.motion:Motion",
    "objects": "actionrec.extract.kinds.objects:Objects",
}


class Image(Section):
    """How frames and flow are cropped, augmented and normalised."""

    size: Side | tuple[Side, Side] = 224
    """One side, or height and width."""
    fit: Literal["crop", "stretch"] = "crop"
    """Testing takes the centre of the frame, or squeezes all of it to `size`."""
    test_scale: float = Field(1, gt=0, le=1)
    """How much of the short side the centre crop takes."""
    augment: Literal["area", "corners", "shrink", "none"] = "area"
    """Training crops a random area and aspect, or one of four scales at a corner or the centre. `shrink` cuts
    nothing off: it fits the picture into a random area and aspect, and extends its edges around it."""
    min_area: float = Field(0.6, gt=0, le=1)
    flip: bool = True
    """Mirror half of the training clips, in all of the model's inputs. Frames and flow have it off unless the
    recipe turns it on. Elsewhere it does nothing, and its value is part of stored tables' and runs' names."""
    brightness: float = Field(0, ge=0, lt=1)
    grey: bool = False
    standardise: bool = False
    """Measure `mean` and `std` on the training clips."""
    mean: tuple[float, ...] | None = None
    """Per channel, or one for all, on a scale of 0 to 1. By default the pretrained backbone's, or else
    ImageNet's, and zero motion for flow."""
    std: tuple[Annotated[float, Field(gt=0)], ...] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return (self.size, self.size) if isinstance(self.size, int) else self.size


class Extraction(Section):
    """Everything that decides a table's rows. Step k of a table is at k / fps seconds.

    `actionrec.extract.base.Extractor` extends this with the code that makes the rows.
    """

    reads: ClassVar[tuple[SourceKind, ...]] = ("video", "images")
    gives: ClassVar[InputKind] = "features"
    first_step: ClassVar[int] = 0
    history_slack: ClassVar[float] = 1e-6
    """Added before a history's steps are rounded down, so that a time exactly on a step takes that step."""
    version: ClassVar[int] = 1
    """Raise this when the same settings come to give other rows."""

    fps: Rate
    """Steps a second. Sources are resampled by timestamp."""
    kind: str
    """A built-in extractor, or a class of your own as `file.py:Class` or `package.module:Class`."""
    code: str | None = Field(None, exclude_if=lambda code: code is None)
    """The text of `file.py`, filled in so that it travels with the settings."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Another process cannot import a class that was run from text, so it gets the fields."""
        return (parse_extraction, (self.model_dump(),)) if self.code else super().__reduce_ex__(protocol)


def parse_extraction(fields: Any) -> Any:
    """Settings as the class that their `kind` names."""
    if not isinstance(fields, dict):
        return fields
    kind, code = str(fields.get("kind", "")), fields.get("code")
    if ":" not in (name := EXTRACTORS.get(kind, kind)):
        raise ValueError(unknown_name("extractor", kind, EXTRACTORS) + " Name your own as file.py:Class.")
    found = find_class(name, None if code is None else str(code), what="extractor")
    if not (isinstance(found, type) and issubclass(found, Extraction)):
        raise ValueError(f"{kind} does not extend actionrec.extract.base.Extractor")
    return found.model_validate(fields)


class Sampling(Section):
    """Which stored steps a model sees."""

    mode: Literal["segments", "spread", "even", "window", "history", "resize", "recording"] = "segments"
    """`segments`: one from each equal part, at random in training. `spread`: their centres, in training too,
    so that no other step is extracted. `even`: evenly from first to last.
    `window`: consecutive. `history`: those before the action. `resize`: skeletons, interpolated in time.
    `recording`: every step from the start of the file, for the timeline model."""
    steps: Count = 8
    test_steps: Count | None = None
    """Another number of steps for testing, in `segments` and `even` modes."""
    stack: Count = 1
    """Consecutive flow fields a step."""
    stride: Count = 1
    """Stored steps between a window's steps."""
    keep: Literal["all", "odd", "even"] = "all"
    """Keep only alternate steps of a window."""
    max_windows: Count = 128
    """A test clip is cut into non-overlapping windows. Of more than this, an even spread is scored."""
    step_seconds: float = Field(0.25, gt=0)
    """The time between the steps of a history."""

    def headline_steps(self, *, horizons: int) -> int:
        """How many steps ahead the reported prediction looks: one second, or one step if that is longer."""
        return min(horizons, max(1, round(1 / self.step_seconds)))


class Pose(Section):
    """How skeletons are normalised and augmented."""

    centre: bool = True
    """Remove the first person's position and size."""
    rotation: float = Field(0.3, ge=0)
    """Training rotates by up to this many radians about each axis."""
    min_crop_steps: Count = 64


class Input(Section):
    extract: Annotated[SerializeAsAny[Extraction], BeforeValidator(parse_extraction)]
    sample: Sampling = Sampling()
    image: Image = Field(Image(), validate_default=True)
    pose: Pose = Pose()

    @field_validator("image")
    @classmethod
    def _mirror_only_if_asked(cls, image: Image, info: ValidationInfo) -> Image:
        gives_pictures = "extract" in info.data and info.data["extract"].gives in ("frames", "flow")
        is_unset = gives_pictures and "flip" not in image.model_fields_set
        return image.model_copy(update={"flip": False}) if is_unset else image

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        gives, sample = self.extract.gives, self.sample
        if sample.mode != "recording" and (sample.mode == "resize") != (gives == "skeletons"):
            raise ValueError("sample.mode must be 'resize' for skeletons, and only for them")
        if sample.mode == "history" and gives != "features":
            raise ValueError("sample.mode 'history' needs features, not frames or flow")
        if sample.mode == "history" and sample.step_seconds * self.extract.fps < 1 - 1e-9:
            raise ValueError("sample.step_seconds is shorter than one stored step: raise extract.fps")
        if sample.stack > 1 and gives != "flow":
            raise ValueError("sample.stack is for flow")
        return self
