"""BORIS's tabular and aggregated exports of events, old and new."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from actionrec.datasets.label_files import tables
from actionrec.datasets.label_files.base import Annotation, LabelFile, LabelFormat
from actionrec.datasets.label_files.boris_events import Behaviour, Event, Queue, paired, placed, queue_of
from actionrec.datasets.numbers import parse_seconds
from actionrec.errors import BadSource
from actionrec.fs import files

MEDIA = ("mediafilename", "mediafilepath", "mediafile")
TIMES = ("time", "starts", "stops", "timeoffsets", "totallength")
SLACK_SECONDS = 1  # between BORIS's measure of a video and ours
SHORTEST_QUEUED_SECONDS = 30  # an event before this shows that its video came first, with no measuring
Cells = dict[str, Any]
"""Cells by squashed heading. Those of `TIMES` are numbers, or None."""


def _is_header(headings: set[str]) -> bool:
    has_times = "time" in headings or {"starts", "stops"} <= headings
    return "behavior" in headings and has_times and not headings.isdisjoint(MEDIA)


def _seconds(text: str) -> float:
    """BORIS writes three decimals and no thousands, so 1,234 is a decimal that a spreadsheet has saved."""
    seconds = parse_seconds(text.removeprefix("-"), decimal_mark="," if "," in text else ".")
    return -seconds if text.startswith("-") else seconds


def _rows(table: tables.Sheet) -> Iterator[Cells]:
    """The old tabular export has its observation's name and offset above the header."""
    filled = ([cell for cell in cells if cell] for cells in table.above)
    above = {tables.squash(cells[0]): cells[1] for cells in filled if len(cells) > 1}
    headings = [tables.squash(heading) for heading in table.header]
    shared = {name: above[name] for name in ("observationid", "timeoffsets") if name in above}
    for number, cells in table.body():
        row: Cells = shared | dict(zip(headings, cells, strict=False))
        row["media"] = next((row[name] for name in MEDIA if row.get(name, "NA") not in ("", "NA")), None)
        for name in TIMES:
            cell, is_needed = row.get(name, ""), row["media"] and name in TIMES[:3] and name in headings
            try:
                row[name] = _seconds(cell) if is_needed or cell not in ("", "NA") else None
            except ValueError as error:
                raise ValueError(f"{table.row_name(number)}: the time {cell!r} {error}.") from None
        row["status"] = (row.get("status") or row.get("behaviortype", "")).lower()
        if row["time"] is not None and row["status"] not in ("start", "stop", "point"):
            raise ValueError(
                f"{table.row_name(number)}: the status is {row['status']!r}, not START, STOP or POINT."
            )
        yield row


def _behaviours(rows: list[Cells], observation: str) -> list[Behaviour]:
    if rows[0]["time"] is None:
        return [Behaviour(r.get("behavior", ""), r.get("subject", ""), r["starts"], r["stops"]) for r in rows]

    def event(row: Cells) -> Event:
        modifiers = "|".join(cell for name, cell in row.items() if name.startswith("modifier"))
        return Event(row["time"], row.get("subject", ""), row.get("behavior", ""), modifiers, row["status"])

    return list(paired(map(event, rows), observation=observation))


def _length(file: LabelFile, video: str) -> float | None:
    from actionrec.media.video.probe import probe_video

    if not (path := file.find_media(video)) or not files.stat(path):
        return None
    try:
        with files.open_file(path) as content:
            return probe_video(content).duration_seconds
    except BadSource:
        return None


def _unplaced(video: str) -> ValueError:
    return ValueError(
        f"times run on across queued videos, and the lengths of those that are here do not tell where "
        f"{video} begins. Name the .boris project instead, which has their lengths."
    )


def _measured_queue(file: LabelFile, rows: list[Cells], offset: float) -> Queue:
    """Old exports give only the whole queue's length, and do not name a video in which nothing happens."""
    times = defaultdict(list)
    for row in rows:
        times[row["media"]].append((row["starts"] if row["time"] is None else row["time"]) - offset)
    videos = sorted(times, key=lambda video: min(times[video]))
    if len(videos) == 1 and min(times[videos[0]]) < SHORTEST_QUEUED_SECONDS:
        return [(videos[0], offset)]
    lengths, total = [_length(file, video) for video in videos], rows[0]["totallength"]
    unnamed = total - sum(filter(None, lengths)) if total and all(lengths) else 0
    if 2 * SLACK_SECONDS < unnamed < min(times[videos[0]]) + SLACK_SECONDS:
        raise _unplaced(videos[0])
    queue = [(videos[0], offset)]
    for index, video in enumerate(videos[1:], start=1):
        before, after = lengths[:index], lengths[index:]
        estimates = [sum(filter(None, before))] if all(before) else []
        estimates += [total - sum(filter(None, after))] if total and all(after) else []
        earliest, latest = max(times[videos[index - 1]]), min(times[video])
        fitting = [each for each in estimates if earliest - SLACK_SECONDS <= each <= latest + SLACK_SECONDS]
        if not any(file.find_media(each) for each in videos):
            return []
        if not fitting or max(fitting) - min(fitting) > 2 * SLACK_SECONDS:
            raise _unplaced(video)
        queue.append((video, offset + min(fitting[0], latest)))
    return queue


def _queue(file: LabelFile, rows: list[Cells]) -> Queue:
    """New exports list each player's videos and their lengths, as `player #1:a;b|player #2:c`."""
    offset = rows[0]["timeoffsets"] or 0
    videos = re.sub(r"^player #1: ?", "", rows[0].get("source", "").split("|")[0]).split(";")
    lengths = rows[0].get("mediadurations", "").split("|")[0].split(";")
    if len(videos) == len(lengths) > 1:
        return queue_of(videos, [_seconds(length) for length in lengths[:-1]], offset=offset)
    return _measured_queue(file, rows, offset)


def _note_rates(file: LabelFile, rows: list[Cells]) -> None:
    """With several videos in a queue, their rates may be listed in one cell. They count if they agree."""
    for video, cell in {row["media"]: row.get("fps") or row.get("fpsframes", "") for row in rows}.items():
        with suppress(ValueError):  # such as NA
            (rate,) = {_seconds(each.strip()) for each in cell.split("|")[0].split(";")}
            if rate > 0:
                file.finder.rates[file.media(video)] = rate


def read(file: LabelFile) -> Iterator[Annotation]:
    if not (found := tables.find_tables(file, _is_header)):
        raise ValueError(
            "no header with BORIS's columns Behavior, Media file and Time or Start (s) was found."
        )
    for table in found:
        observations = defaultdict(list)
        for row in _rows(table):
            if row["media"]:
                observations[row.get("observationid", "")].append(row)
            else:
                file.notes.append("Events with no video are left out.")
        for name, rows in observations.items():
            _note_rates(file, rows)
            if queue := _queue(file, rows):
                yield from placed(file, _behaviours(rows, name), queue)
                continue
            file.notes.append(
                f"In {name!r}, times run on across videos that are not here to be measured. They are listed "
                "as in the export, and are right only for the first video."
            )
            for video in dict.fromkeys(row["media"] for row in rows):
                its = [row for row in rows if row["media"] == video]
                yield from placed(file, _behaviours(its, name), [(video, rows[0]["timeoffsets"] or 0)])


FORMAT = LabelFormat(
    "a BORIS export", tables.SUFFIXES, read, lambda file: bool(tables.find_tables(file, _is_header))
)
