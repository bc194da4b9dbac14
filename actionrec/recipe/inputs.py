"""The `inputs` part of a recipe: what is extracted for each of a model's inputs, and how it is sampled."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from actionrec.recipe.section import Section

Side = Annotated[int, Field(ge=8, le=4096)]
Rate = Annotated[float, Field(gt=0, le=240)]
Count = Annotated[int, Field(ge=1, le=4096)]
InputKind = Literal["frames", "flow", "skeletons", "features"]
SourceKind = Literal["video", "images", "skeleton", "array", "lmdb"]


class Image(Section):
    """How frames and flow are cropped, augmented and normalised."""

    size: Side | tuple[Side, Side] = 224
    """One side, or height and width."""
    fit: Literal["crop", "stretch"] = "crop"
    """Testing takes the centre of the frame, or squeezes all of it to `size`."""
    test_scale: float = Field(1, gt=0, le=1)
    """How much of the short side the centre crop takes."""
    augment: Literal["area", "corners", "none"] = "area"
    """Training crops: a random area and aspect, or one of four scales at a corner or the centre."""
    min_area: float = Field(0.6, gt=0, le=1)
    flip: bool = True
    """Mirror half of the training clips. Turn off if classes differ by left and right."""
    brightness: float = Field(0, ge=0, lt=1)
    grey: bool = False
    standardise: bool = False
    """Measure `mean` and `std` on the training clips."""
    mean: tuple[float, ...] | None = None
    """Per channel, or one for all, on a scale of 0 to 1. By default ImageNet's, and zero motion for flow."""
    std: tuple[Annotated[float, Field(gt=0)], ...] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return (self.size, self.size) if isinstance(self.size, int) else self.size


class Extraction(Section):
    """Everything that decides a table's rows. Step k of a table is at k / fps seconds."""

    reads: ClassVar[tuple[SourceKind, ...]] = ("video", "images")
    gives: ClassVar[InputKind] = "features"
    first_step: ClassVar[int] = 0
    version: ClassVar[int] = 1
    """Raise this when the same settings come to give other rows."""

    fps: Rate
    """Steps a second. Sources are resampled by timestamp."""


class Frames(Extraction):
    gives = "frames"

    kind: Literal["frames"] = "frames"
    short_side: Side = 256
    """Larger videos are scaled down to this. Smaller ones are kept as they are."""
    quality: int = Field(90, ge=1, le=100)
    """JPEG quality."""


class Flow(Extraction):
    gives = "flow"

    kind: Literal["flow"] = "flow"
    short_side: Side = 256
    quality: int = Field(90, ge=1, le=100)
    method: Literal["tvl1", "dis"] = "tvl1"
    bound: float = Field(20, gt=0)
    """Flow is clipped to this many pixels a step."""


class Skeletons(Extraction):
    reads = ("skeleton", "array")
    gives = "skeletons"

    kind: Literal["skeletons"] = "skeletons"
    persons: int | None = Field(2, ge=1, le=16)
    """How many people to keep. None is one if a sample of DATA's files holds no more, and otherwise two."""
    copy_single_person: bool = False
    """In one-person `.skeleton` files, repeat that person as the second, as STTFormer does on NTU 120."""


class Arrays(Extraction):
    """Features that the user brings as T×D `.npy` files."""

    reads = ("array",)

    kind: Literal["arrays"] = "arrays"


class Lmdb(Extraction):
    """The published RU-LSTM features, whose frames count from 1."""

    reads = ("lmdb",)
    first_step = 1

    kind: Literal["lmdb"] = "lmdb"
    folder: str
    """The modality's LMDB folder within DATA."""


class Network(Extraction):
    """Rows that a neural network computes from pictures."""

    pretrained: bool = True
    """False gives seeded random weights, which need no download."""
    digest: str | None = None
    """The hash of the weights. Filled in when they are fetched."""


class Features(Network):
    kind: Literal["features"] = "features"
    backbone: str = "resnet18.a1_in1k"
    """A timm model, or `models:/NAME/VERSION` for a registered TSN, which also fixes the fields below."""
    registered: str | None = None
    """The registered model that the weights came from. Filled in."""
    pictures: Annotated[Frames | Flow, Field(discriminator="kind")] = Frames(fps=1)
    """What the network sees. For flow, `fps` is the rate of the fields within a stack."""
    stack: Count = 1
    """Flow fields a step. The stack ends at the step's time."""
    image: Image = Image()


class Objects(Network):
    kind: Literal["objects"] = "objects"
    detector: str = "fasterrcnn_mobilenet_v3_large_320_fpn"
    """A torchvision Faster R-CNN by name, or a Hugging Face detector such as `facebook/detr-resnet-50`."""
    weights: str | None = None
    """A state dictionary file for the torchvision detector."""
    short_side: Side = 320
    min_confidence: float = Field(0.05, ge=0, le=1)


Extract = Annotated[
    Frames | Flow | Skeletons | Arrays | Lmdb | Features | Objects, Field(discriminator="kind")
]


class Sampling(Section):
    """Which stored steps a model sees."""

    mode: Literal["segments", "even", "window", "history", "resize"] = "segments"
    """`segments`: one from each equal part, at random in training. `even`: evenly from first to last.
    `window`: consecutive. `history`: those before the action. `resize`: skeletons, interpolated in time."""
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
    extract: Extract
    sample: Sampling = Sampling()
    image: Image = Image()
    pose: Pose = Pose()

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        gives, sample = self.extract.gives, self.sample
        if (sample.mode == "resize") != (gives == "skeletons"):
            raise ValueError("sample.mode must be 'resize' for skeletons, and only for them")
        if sample.mode == "history" and gives != "features":
            raise ValueError("sample.mode 'history' needs features, not frames or flow")
        if sample.mode == "history" and sample.step_seconds * self.extract.fps < 1 - 1e-9:
            raise ValueError("sample.step_seconds is shorter than one stored step: raise extract.fps")
        if sample.stack > 1 and gives != "flow":
            raise ValueError("sample.stack is for flow")
        return self
