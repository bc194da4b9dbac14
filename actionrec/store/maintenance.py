"""Removing things from a store that others may be working in.

There are no locks. Every command that wants a table renews its table.json, and a running ingest keeps
writing, so the times of the files say what is in use.
"""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from actionrec.fs import files
from actionrec.fs.files import File
from actionrec.recipe.inputs import parse_extraction
from actionrec.store import file_index
from actionrec.store.encoded import ENCODED
from actionrec.store.rows import close_shards
from actionrec.store.survey import Damage, StoredTable, Survey
from actionrec.store.table import name_of

KEEP_DAYS = 14.0
"""A table may have been filled for a training that has yet to start."""
QUIET_DAYS = 1 / 24
"""No write takes this long, and no ingest goes this long without one."""


@dataclass(frozen=True)
class Removal:
    kind: str
    uri: str
    size: int
    reason: str
    first: tuple[str, ...] = ()
    """What must go before it, so that an interruption leaves no entry without its shard."""
    as_planned: File | None = None
    """A file as it was when this was planned. If it has changed since, a command has come to want this."""


@dataclass
class Wanted:
    """The tables, by name, and the weights, by digest, that runs and registered versions use."""

    tables: set[str] = field(default_factory=set)
    weights: set[str] = field(default_factory=set)
    any_weights: bool = False
    """Whether a running training may need weights that its recipe does not name."""
    any_encoded: bool = False
    """Whether a running training may need a table of encoded samples, which no recipe names."""


def age_days(modified_ns: int) -> float:
    return (time.time_ns() - modified_ns) / 86_400e9


def is_quiet(found: Survey) -> bool:
    return all(age_days(file.modified_ns) > QUIET_DAYS for file in found.files)


def plan_leftovers(found: Survey, elsewhere: Iterable[File] = ()) -> list[Removal]:
    """What killed commands left: unfinished writes, in the store or `elsewhere`, and shards with no entry."""
    foreign = tuple(f"{table.uri}/" for table in found.tables if table.is_newer)
    old = [
        ("partial file", file, "its write never finished")
        for file in (*found.files, *elsewhere)
        if file.uri.endswith(".partial")
    ]
    for table in found.tables:
        indexed = {name_of(file.uri) for file in table.within("index", ".json")}
        orphans = (file for file in table.within("shards", ".parquet") if name_of(file.uri) not in indexed)
        old += [("orphan shard", file, "it has no index entry") for file in orphans]
    return [
        Removal(kind, file.uri, file.size, reason, as_planned=file)
        for kind, file, reason in old
        if age_days(file.modified_ns) > QUIET_DAYS and not file.uri.startswith(foreign)
    ]


def plan_repairs(found: Survey, damaged: Iterable[Damage]) -> list[Removal]:
    listed = {file.uri: file for file in found.files}
    removals = []
    for uri, reason, entry in damaged:
        file, first = listed.get(uri), (entry,) if entry else ()
        removals.append(Removal("damaged file", uri, file.size if file else 0, reason, first, file))
    return removals


def plan_unused(found: Survey, wanted: Wanted, *, keep_days: float) -> tuple[list[Removal], dict[str, str]]:
    """The tables and weights that can go, and why each other table that nothing uses stays, by URI."""
    quiet = is_quiet(found)
    # An ingest notes the tables that it reuses only when it starts, which may have been days ago.
    days = keep_days if quiet else max(keep_days, KEEP_DAYS)
    removals, kept, staying = [], {}, []
    for table in found.tables:
        age = age_days(table.used_ns)
        if table.name in wanted.tables or (wanted.any_encoded and table.name.startswith(f"{ENCODED}-")):
            pass
        elif table.is_newer or _has_newer_extractor(table):
            kept[table.uri] = "a newer actionrec made it"
        elif age < keep_days:
            kept[table.uri] = f"it was used within {keep_days:g} days (--keep-days)"
        elif age < days:
            kept[table.uri] = "the store changed within the hour, so a running command may want it"
        else:
            reason = f"no run or model uses it, and it has been idle for {age:,.1f} days"
            first = (f"{table.uri}/index", f"{table.uri}/shards")
            removals.append(Removal("table", table.uri, table.size, reason, first, table.description))
            continue
        staying.append(table)
    # Weights arrive before anything names them, and a newer table may name them in a way unknown here.
    if quiet and not wanted.any_weights and not any(table.is_newer for table in staying):
        needed = wanted.weights | {table.about.get("settings", {}).get("digest") for table in staying}
        for file in found.weights:
            if name_of(file.uri) not in needed and age_days(file.modified_ns) > days:
                reason = "no run, model or remaining table uses them"
                removals.append(Removal("weights", file.uri, file.size, reason))
    return removals, kept


def _has_newer_extractor(table: StoredTable) -> bool:
    """Then the runs that use the table would seem to name another."""
    fields = table.about.get("settings", {})
    if ":" in fields.get("kind", ""):  # a user's own, whose code is not run just to look at the store
        return False
    if fields.get("kind") == ENCODED:  # no run names one
        return False
    try:
        settings = parse_extraction(fields)
    except ValueError:
        return bool(table.about)
    return table.about.get("algorithm_version", 0) > settings.version


def remove(removals: Iterable[Removal]) -> list[Removal]:
    """Remove those that nothing has come to want since they were planned, and return them."""
    done = []
    for removal in removals:
        before = removal.as_planned
        now = before and files.stat(before.uri)
        if now not in (None, before):
            continue
        for uri in (*removal.first, removal.uri):
            files.delete(uri)
        done.append(removal)
    close_shards()
    return done


def forget_rejects(found: Survey) -> None:
    """Make the next ingest try every rejected file again. Stored rows stay."""
    for uri, entry in found.sources.items():
        known = file_index.by_stamp([entry])
        usable = {path: facts for (path, _), facts in known.items() if not facts.reason}
        if len(usable) < len(known):
            if usable:
                file_index.remember(found.store, usable)
            files.delete(uri)
    for table in found.tables:
        for name, entry in table.entries.items():
            uri = f"{table.uri}/index/{name}.json"
            if entry["rejected"] and entry["runs"]:  # it keeps its name, which readers know its shard by
                files.write_bytes(uri, json.dumps(entry | {"rejected": {}}).encode())
            elif entry["rejected"]:
                files.delete(uri)
