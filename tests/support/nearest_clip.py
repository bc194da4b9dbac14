"""A model that fits itself, as a user would write one."""

import torch

from actionrec.models.fitted import FittedModel
from actionrec.recipe.section import Section


class NearestClip(FittedModel):
    """Votes by the nearest training clips, so its tensors have a row for each of them."""

    class Options(Section):
        sharpness: float = 1

    def __init__(self, options, task):
        super().__init__(options, task)
        self.sharpness = options.sharpness
        self.register_buffer("known", torch.empty(0))
        self.register_buffer("classes", torch.empty(0))

    def encode(self, inputs, stage):
        return {"all": torch.cat([each.flatten(1) for each in inputs.values()], dim=1)}

    def classify(self, encoded, stage):
        nearness = -self.sharpness * torch.cdist(encoded["all"], self.known)
        return (nearness.softmax(dim=1) @ self.classes + 1e-9).log()

    def fit(self, fitting):
        mine = range(fitting.rank, len(fitting.train.clips), fitting.ranks)
        rows = torch.cat([self.encode(batch, None)["all"] for batch in fitting.train.batches(mine, size=4)])
        shares = fitting.gather((rows, fitting.train.targets[list(mine)]))
        if fitting.rank == 0:
            self.known, targets = (torch.cat(parts) for parts in zip(*shares, strict=True))
            self.classes = torch.eye(self.task.classes)[targets]
        fitting.report(1, 1, loss=0, top1=1)
        return {"clips": len(self.known), "ranks": fitting.ranks}
