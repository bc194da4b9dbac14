"""The clips that two models are compared on, and whether either has seen them."""

import json
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self, TypeVar

from pydantic import BaseModel, field_validator

from actionrec.console import plural
from actionrec.datasets import Clip, Dataset
from actionrec.datasets.names import with_same_names
from actionrec.datasets.text import examples
from actionrec.evaluation.lineage import Lineage
from actionrec.extract.sources import find_sources
from actionrec.fs import files
from actionrec.runs.prepare import Prepared

T = TypeVar("T")
TEST_SPLIT = "test_split.json"
"""A training run's record of its test split. Unlike its predictions, it has each clip's rate and range."""


class HeldOut(BaseModel):
    dataset: Dataset
    contents: dict[str, str] = {}
    """The hash that each file must still have, by path."""
    shared_groups: list[str] = []
    """Groups that are on both sides by design: NTU's people in cross-view, or a recording split by time."""
    workspace: str | None = None
    """Where the workspace was when these paths were recorded."""

    @field_validator("dataset")
    @classmethod
    def _spell_as_models_do(cls, dataset: Dataset) -> Dataset:
        """A record from 0.1.0 has its folders' outer spaces and Unicode form."""
        return replace(dataset, clips=with_same_names(dataset).clips)

    @classmethod
    def of_run(cls, prepared: Prepared, *, workspace: str) -> Self:
        test, contents = prepared.splits["test"], prepared.contents
        # Only a published split can repeat training footage.
        clips = [*test.dataset.clips, *test.unusable]
        seen = set(prepared.lineage.seen_among(clips, contents).clips)
        clips = [clip for clip in clips if clip not in seen]
        learnt = (clip for split in ("train", "val") for clip in prepared.splits[split].dataset.clips)
        dataset = replace(test.dataset, clips=clips, notes=[])
        held_out = cls.beside(dataset, learnt, contents={clip.path: contents[clip.path] for clip in clips})
        return held_out.model_copy(update={"workspace": workspace})

    @classmethod
    def beside(cls, test: Dataset, others: Iterable[Clip], *, contents: dict[str, str]) -> Self:
        """`others` are the clips in the same data set's other splits."""
        shared = _groups(test.clips) & _groups(others) if test.official else set()
        shared |= _groups(clip for clip in test.clips if clip.path in test.divided)
        return cls(dataset=test, contents=contents, shared_groups=sorted(shared))

    def to_json(self) -> bytes:
        """Not pydantic's JSON, which cannot hold a path that is not UTF-8."""
        return json.dumps(self.model_dump(), default=sorted).encode()

    def following(self, workspace: str) -> Self:
        """Look for missing files at the same place relative to `workspace`, in case they moved with it."""
        if self.workspace in (None, workspace):
            return self
        missing = find_sources(list(self.contents))[1]
        guesses = {path: files.join(workspace, posixpath.relpath(path, self.workspace)) for path in missing}
        found = find_sources(list(guesses.values()))[0]
        moved = {old: new for old, new in guesses.items() if new in found}
        clips = [replace(clip, path=moved.get(clip.path, clip.path)) for clip in self.dataset.clips]

        def rekeyed(by_path: Mapping[str, T]) -> dict[str, T]:
            return {moved.get(path, path): value for path, value in by_path.items()}

        old = self.dataset
        dataset = replace(
            old, clips=clips, unannotated=rekeyed(old.unannotated), divided=rekeyed(old.divided)
        )
        return self.model_copy(update={"dataset": dataset, "contents": rekeyed(self.contents)})

    def why_altered(self, contents: Mapping[str, str]) -> str | None:
        """`contents` has the hashes of the files that are there now."""
        altered = [path for path, content in self.contents.items() if contents.get(path) != content]
        if not altered:
            return None
        return (
            f"{len(altered):,} of the {plural(len(self.contents), 'file')} in the challenger's test split "
            f"changed or went missing after it was trained: {examples(altered, limit=2)}. "
            "Restore them, or name the clips to compare on with --data."
        )

    def why_seen(self, who: str, lineage: Lineage, contents: Mapping[str, str]) -> str | None:
        clips = [clip for clip in self.dataset.clips if clip.path in contents]
        of_all = f"of the {plural(len(clips), 'comparison clip')}"
        seen, groups = lineage.seen_among(clips, contents)
        if seen:
            return (
                f"{who} was trained or validated on {len(seen):,} {of_all}, such as {seen[0].path}. "
                "Name clips that neither model has seen with --data."
            )
        if groups := groups - set(self.shared_groups):
            return (
                f"{who} was trained or validated on the group of {sum(c.group in groups for c in clips):,} "
                f"{of_all}: {examples([repr(group) for group in sorted(groups)])}. Name other groups' clips "
                "with --data. If these are other people or recordings with the same name, rename the group."
            )
        return None


def _groups(clips: Iterable[Clip]) -> set[str]:
    return {clip.group for clip in clips if clip.group}
