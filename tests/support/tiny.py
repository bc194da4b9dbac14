"""Overrides that shrink recipes until a whole command takes seconds, with no Ray and no download."""

# For the `demo` recipe: a flow TSN that learns the generated actions.
QUICK = {
    "name": "tiny",
    "ingest.engine": "local",
    "train.workers": 1,
    "train.epochs": 12,
    "train.batch_size": 8,
    "train.validate_every": 4,
    "train.precision": "float32",
}

# For the `tsn-rgb` recipe: a frame TSN that only has to run.
QUICK_RGB = QUICK | {
    "model.backbone": "test_resnet",
    "model.pretrained": False,
    "inputs.rgb.image.size": 32,
    "inputs.rgb.sample.steps": 4,
    "train.epochs": 2,
}
