"""Moving a share of the training clips to a held-out split: as before where remembered, else by class."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from actionrec.datasets.clips import Clip, Range, Split
from actionrec.datasets.leaks import Members
from actionrec.datasets.recordings import MARGIN_SECONDS
from actionrec.datasets.saved_splits import SavedSplit, SplitMemory
from actionrec.datasets.text import examples
from actionrec.datasets.time_splits import choose_range, cut
from actionrec.errors import ActionrecError


@dataclass(slots=True)
class _Unit:
    """Training clips that may be held out, but only all together."""

    members: Members
    labels: Counter[str]
    split: Split | None = "train"
    """None is a margin in a recording that is split by time."""
    is_new: bool = True
    """False once it has been given a split in an earlier run."""


def _count(units: list[_Unit]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for unit in units:
        for label, count in unit.labels.items():
            counts[label] += count
    return counts


def _carve(units: list[_Unit], split: Split, fraction: float, *, move_old: bool = False) -> None:
    """Move new units from train to `split` until it has about `fraction` of each class."""
    training = _count([unit for unit in units if unit.split == "train"])
    held = _count([unit for unit in units if unit.split == split])
    total = training + held
    short = fraction * total.total() - held.total()

    def excess(unit: _Unit, share: float) -> float:
        """How far above their targets the unit's classes would be with `share` of it held out.

        At a share of one half, this is proportional to the change in squared error from taking it all.
        """
        return sum(
            n * ((held[label] + share * n) / total[label] - fraction) for label, n in unit.labels.items()
        )

    def take(unit: _Unit) -> None:
        nonlocal short
        if unit.split == "train" and all(training[label] > n for label, n in unit.labels.items()):
            unit.split = split
            training.subtract(unit.labels)
            held.update(unit.labels)
            short -= len(unit.members)

    free = [unit for unit in units if (unit.is_new or move_old) and unit.split == "train"]
    for unit in free:  # those that fit
        if excess(unit, 1) <= 0:
            take(unit)
    free.sort(key=lambda unit: excess(unit, 0.5))
    for unit in free:  # those that overshoot by less than they fill
        if excess(unit, 0.5) < 0:
            take(unit)
    for unit in free:  # small classes all round down, which can leave the whole short or empty
        if not held or (len(unit.members) < 2 * short and excess(unit, 0) < 0):
            take(unit)


def _untrained(units: list[_Unit]) -> list[str]:
    """Carving leaves every class a training clip, but removing clips, or adding to a test group, may not."""
    trained = _count([unit for unit in units if unit.split == "train"])
    return [label for label in _count(units) if label not in trained]


@dataclass(frozen=True)
class Carving:
    """The making of one split."""

    clips: list[Clip]
    names: list[str]
    """Each clip's footage."""
    sets: list[Members]
    """The training clips, in sets that should stay together."""
    split: Split
    fraction: float

    def names_of(self, members: Members) -> set[str]:
        return {self.names[index] for index in members}

    def groups_of(self, members: Members) -> set[str]:
        return {group for index in members if (group := self.clips[index].group)}

    def hold_out(self, memory: SplitMemory) -> tuple[dict[int, Split | None], list[str]]:
        """Return each training clip's new split by position, and notes. The result is remembered."""
        units, ranges = self._remembered(memory)
        _carve(units, self.split, self.fraction)
        if not self._held(units):  # its clips may all have been deleted
            _carve(units, self.split, self.fraction, move_old=True)
        if not self._held(units):
            ranges = self._choose_ranges()
            units = [unit for members in self.sets for unit in self._units(members, ranges, {"train"})]
        notes = self._note_share(units, by_time=bool(ranges))

        made = SavedSplit(ranges=ranges)
        for unit in units:
            for name in self.names_of(unit.members):
                made.footage[name] = "train" if name in ranges or not unit.split else unit.split
            if unit.split and not self.names_of(unit.members) & ranges.keys():
                made.groups |= dict.fromkeys(self.groups_of(unit.members), unit.split)
        before = memory.related[0].footage if memory.related else {}
        if moved := sum(before.get(name, split) != split for name, split in made.footage.items()):
            notes.append(
                f"{moved:,} files changed split, because groups were joined or a split had become "
                "empty. Earlier models may have trained on clips that are now held out."
            )
        memory.save(made)
        return {index: unit.split for unit in units for index in unit.members}, notes

    def _held(self, units: list[_Unit]) -> int:
        return sum(len(unit.members) for unit in units if unit.split == self.split)

    def _recordings(self, members: Members) -> dict[str, Members]:
        found = defaultdict(list)
        for index in members:
            found[self.names[index]].append(index)
        return found

    def _units(
        self, members: Members, ranges: Mapping[str, list[Range]], recalled: set[Split]
    ) -> list[_Unit]:
        """One set as a unit, or as three if `ranges` holds out time of its recordings."""
        held: Members = []
        margin: Members = []
        for name, its in self._recordings(members).items():
            if name in ranges:
                inside, around = cut(self.clips, its, ranges[name])
                held, margin, recalled = held + inside, margin + around, {"train"}
        rest = sorted(set(members).difference(held, margin))
        is_new = len(recalled) != 1
        parts = [(rest, "train" if is_new else min(recalled)), (held, self.split), (margin, None)]
        return [
            _Unit(part, Counter(self.clips[index].label for index in part), split, is_new)
            for part, split in parts
            if part
        ]

    def _following(self, records: list[SavedSplit]) -> tuple[list[_Unit], dict[str, list[Range]]]:
        """Each set as the first of `records` that knows it has it."""
        units: list[_Unit] = []
        ranges: dict[str, list[Range]] = {}
        for members in self.sets:
            names, groups = self.names_of(members), self.groups_of(members)
            record = next((each for each in records if each.recall(names, groups)), SavedSplit())
            ranges |= {name: record.ranges[name] for name in names if name in record.ranges}
            units += self._units(members, ranges, record.recall(names, groups))
        return units, ranges

    def _remembered(self, memory: SplitMemory) -> tuple[list[_Unit], dict[str, list[Range]]]:
        """Other data sets' splits are followed only if every class can still be learnt."""
        for records in (memory.related, [memory.own]):
            units, ranges = self._following(records)
            if not (lacking := _untrained(units)):
                return units, ranges
        if self.split == "val" and any(
            clip.split == "train" for clip in self.clips
        ):  # DATA has the last word
            return self._following([])
        raise ActionrecError(
            f"Every clip of {examples(map(repr, lacking))} was held out in an earlier run, or belongs to a "
            "group that was, so none is left to train on. Add clips from other groups, or use a new "
            "workspace."
        )

    def _choose_ranges(self) -> dict[str, list[Range]]:
        everything = [index for members in self.sets for index in members]
        training, ranges = Counter(self.clips[index].label for index in everything), {}
        for name, members in sorted(self._recordings(everything).items()):
            if chosen := choose_range(self.clips, members, self.fraction, training):
                ranges[name] = chosen
                training.subtract(
                    self.clips[i].label for part in cut(self.clips, members, chosen) for i in part
                )
        return ranges

    def _note_share(self, units: list[_Unit], *, by_time: bool) -> list[str]:
        split, fraction, count = self.split, self.fraction, _count(units).total()
        if not (share := self._held(units) / count):
            problem = (
                f"There are too few clips for a {split} split: the {count:,} clips form {len(self.sets):,} "
                "sets that must stay together (one group, or one file), and each class must keep a "
                "training clip."
            )
            if split == "test":
                raise ActionrecError(f"{problem} Add clips from other groups, or set data.test_fraction=0.")
            return [f"{problem} Training goes on without one."]
        notes = []
        if by_time:
            unused = sum(len(unit.members) for unit in units if not unit.split)
            notes.append(
                f"The {split} split is made by time, since there were too few recordings or groups to hold "
                "out a whole one. Expect lower figures on new recordings."
                + (f" Segments within {MARGIN_SECONDS:g} s of it are not used: {unused:,}." if unused else "")
            )
        if not fraction / 2 <= share <= fraction * 2:
            notes.append(
                f"The {split} split has {share:.0%} of the clips, not {fraction:.0%}: groups stay whole, "
                "earlier splits are kept, and each class keeps a training clip."
            )
        return notes
