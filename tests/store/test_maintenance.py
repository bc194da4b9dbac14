import json
from pathlib import Path

import pytest

from actionrec.errors import ActionrecError
from actionrec.extract.kinds.features import Features
from actionrec.extract.kinds.frames import Frames
from actionrec.fs import files
from actionrec.store import file_index
from actionrec.store.file_index import FileFacts
from actionrec.store.maintenance import (
    Wanted,
    forget_rejects,
    plan_leftovers,
    plan_repairs,
    plan_unused,
    remove,
)
from actionrec.store.rows import StoredRows
from actionrec.store.survey import check_shards, survey
from tests.support.tables import age, entry_of, extracted, filled_table, row_of, shard_of, snapshot


def damage_in(store):
    found = survey(str(store))
    return [*found.damaged, *(each for table in found.tables for each in check_shards(table) if each)]


def unused_in(store, wanted=None, keep_days=14):
    removals, kept = plan_unused(survey(str(store)), wanted or Wanted(), keep_days=keep_days)
    return {each.uri for each in removals}, kept


def edit_entry(shard, column, value):
    entry = json.loads(entry_of(shard).read_text())
    entry["runs"][0][column] = value
    entry_of(shard).write_text(json.dumps(entry))


HARMS = {
    "checksum": lambda shard: shard.write_bytes(shard.read_bytes().replace(b"step 13", b"step 31")),
    "cannot be read": lambda shard: shard.write_bytes(shard.read_bytes()[:-30]),
    "missing": lambda shard: shard.unlink(),
    "20 rows, and its index entry lists 19": lambda shard: edit_entry(shard, 3, 19),
    "not those": lambda shard: edit_entry(shard, 0, "z"),
    "not a record": lambda shard: entry_of(shard).write_text(""),
    "record that actionrec wrote": lambda shard: (shard.parent.parent / "table.json").write_text("[]"),
}


@pytest.mark.parametrize("reason", HARMS)
def test_damage_is_found_removed_and_made_again(tmp_path, reason):
    table = filled_table(tmp_path)
    sound = snapshot(tmp_path)
    assert not damage_in(tmp_path)
    HARMS[reason](shard_of(table, "a"))
    (damage,) = damage_in(tmp_path)
    assert reason in damage.reason

    remove(plan_repairs(survey(str(tmp_path)), [damage]))
    assert not damage_in(tmp_path)
    assert "b" in table.read_index().runs
    filled_table(tmp_path, sources="a")
    assert snapshot(tmp_path) == sound


def test_a_failure_to_fetch_is_not_damage(tmp_path, monkeypatch):
    filled_table(tmp_path)
    (table,) = survey(str(tmp_path)).tables

    def fail(uri):
        raise OSError("connection reset")

    monkeypatch.setattr(files, "read_bytes", fail)
    with pytest.raises(OSError, match="connection reset"):
        list(check_shards(table))


def test_leftovers_go_only_once_no_write_can_be_under_way(tmp_path):
    table = filled_table(tmp_path)
    orphan = shard_of(table, "a")
    entry_of(orphan).unlink()
    partial = orphan.with_name("x.parquet.0123.partial")
    partial.write_bytes(b"half")
    assert not plan_leftovers(survey(str(tmp_path)))

    age(tmp_path, days=0.1)
    before = snapshot(tmp_path)
    remove(plan_leftovers(survey(str(tmp_path))))
    assert set(before) - set(snapshot(tmp_path)) == {orphan, partial}


def test_what_an_ingest_takes_up_after_the_plan_stays(tmp_path):
    table = filled_table(tmp_path)
    entry_of(shard_of(table, "a")).unlink()
    age(tmp_path, days=30)
    found = survey(str(tmp_path))
    planned = plan_leftovers(found) + plan_unused(found, Wanted(), keep_days=14)[0]
    assert [each.kind for each in planned] == ["orphan shard", "table"]

    filled_table(tmp_path, sources="a")
    assert remove(planned) == []
    assert not damage_in(tmp_path)
    assert set(table.read_index().runs) == {"a", "b"}


def test_a_table_goes_only_when_unused_and_idle(tmp_path):
    used, recent, reused, idle, newer = (filled_table(tmp_path, Frames(fps=fps)) for fps in range(1, 6))
    Path(newer.uri, "table.json").write_text('{"format_version": 99}')
    age(tmp_path, days=30)
    age(shard_of(recent, "a"), days=13)
    reused.create()
    going, kept = unused_in(tmp_path, Wanted({Path(used.uri).name}))
    assert going == {idle.uri}
    assert set(kept) == {recent.uri, reused.uri, newer.uri}


@pytest.mark.parametrize("change", [{"algorithm_version": 99}, {"settings": {"kind": "depth", "fps": 1}}])
def test_a_table_of_a_newer_extractor_stays(tmp_path, change):
    about = Path(filled_table(tmp_path).uri, "table.json")
    about.write_text(json.dumps(json.loads(about.read_text()) | change))
    age(tmp_path, days=30)
    assert unused_in(tmp_path) == (set(), {str(about.parent): "a newer actionrec made it"})


def test_a_short_grace_waits_for_a_quiet_store(tmp_path):
    reused, filling = filled_table(tmp_path, Frames(fps=1)), filled_table(tmp_path, Frames(fps=2))
    age(tmp_path, days=2)
    assert unused_in(tmp_path, keep_days=0)[0] == {reused.uri, filling.uri}
    filling.commit([extracted(filling, "c", range(3))], {})
    going, kept = unused_in(tmp_path, keep_days=0)
    assert not going
    assert "running command" in kept[reused.uri]


def test_weights_stay_while_anything_may_need_them(tmp_path):
    table = filled_table(tmp_path, Features(fps=1, digest="tabled"))
    weights = {name: f"{tmp_path}/extractors/{name}.safetensors" for name in ("tabled", "wanted", "spare")}
    for uri in weights.values():
        files.write_bytes(uri, b"weights")
    age(tmp_path, days=30)
    age(table.uri, days=1)
    assert unused_in(tmp_path, Wanted(weights={"wanted"}))[0] == {weights["spare"]}
    assert unused_in(tmp_path, Wanted(any_weights=True))[0] == set()
    assert unused_in(tmp_path, keep_days=0)[0] == {table.uri, *weights.values()}
    table.create()
    assert unused_in(tmp_path)[0] == set()


def test_forgetting_rejects_keeps_rows_and_sound_files(tmp_path):
    store, table = str(tmp_path), filled_table(tmp_path, sources="")
    sound = {f"/{name}.mp4": FileFacts("1", name, 2.0, None) for name in "abc"}
    file_index.remember(store, sound | {"/text.mp4": FileFacts("1", "", None, "not a video")})
    table.commit([extracted(table, "a", range(9))], {"b": "it hung"})
    table.commit([], {"c@25.0": "it crashed"})
    assert [tuple(each.values()) for each in survey(store).rejects()] == [
        ("/b.mp4", "it hung", Path(table.uri).name),
        ("/c.mp4", "it crashed", Path(table.uri).name),
        ("/text.mp4", "not a video", None),
    ]

    forget_rejects(survey(store))
    assert survey(store).rejects() == []
    assert file_index.recall(store) == {(path, "1"): facts for path, facts in sound.items()}
    assert StoredRows(table, table.read_index().runs["a"]).take([8]) == [row_of(table, "a", 8)]
    table.commit([], {"b": "it hung", "c@25.0": "it crashed"})
    assert len(survey(store).rejects()) == 2


def test_a_replaced_file_is_no_longer_a_reject(tmp_path):
    file_index.remember(str(tmp_path), {"/a.mp4": FileFacts("1", "", None, "not a video")})
    age(tmp_path, days=1)
    file_index.remember(str(tmp_path), {"/a.mp4": FileFacts("2", "a", 2.0, None)})
    assert survey(str(tmp_path)).rejects() == []


def test_rows_that_went_after_an_ingest_planned_around_them_are_explained(tmp_path):
    table = filled_table(tmp_path, sources="")
    table.commit([extracted(table, "a", range(10, 20))], {"b": "it hangs"})
    forget_rejects(survey(str(tmp_path)))
    part, none = (StoredRows(table, table.read_index().runs[source]) for source in "ab")
    for read in (lambda: part.take([9]), lambda: part.take([20]), lambda: none.take([0]), lambda: none.shape):
        with pytest.raises(ActionrecError, match=r"--forget-rejects.*Run the command again"):
            read()
