import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actionrec.errors import ActionrecError
from actionrec.extract.kinds.arrays import Arrays
from actionrec.extract.kinds.flow import Flow
from actionrec.extract.kinds.frames import Frames
from actionrec.recipe import load_recipe
from actionrec.recipe.loading import builtin_recipes, recipe_yaml
from actionrec.store.rows import StoredRows
from actionrec.store.step_ranges import END
from actionrec.store.survey import check_shards, survey
from actionrec.store.table import FORMAT_VERSION, Table
from tests.support.tables import entry_of, extracted, filled_table, row_of, shard_of, snapshot

# Long enough to cross row groups of both sizes.
LENGTHS = {"a": 150, "b": 21, "c": 1}
pieces = st.builds(
    lambda source, start, count: (source, range(start % LENGTHS[source], min(start + count, END))),
    st.sampled_from(list(LENGTHS)),
    st.integers(0, 149),
    st.integers(1, 160) | st.just(END),
)


@settings(max_examples=25)
@given(
    st.sampled_from([Frames(fps=5), Arrays(fps=5)]),
    st.lists(st.lists(pieces, min_size=1, max_size=3), min_size=1, max_size=4),
    st.randoms(use_true_random=False),
)
def test_overlapping_ranges_in_any_order_read_back_exactly(kind, commits, random):
    with tempfile.TemporaryDirectory() as store:
        table = Table.of(store, kind)
        table.create()
        for commit in commits:
            table.commit([extracted(table, name, steps, length=LENGTHS[name]) for name, steps in commit], {})
        index, total = table.read_index(), 0
        for source, length in LENGTHS.items():
            asked = [steps for commit in commits for name, steps in commit if name == source]
            held = [step for step in range(length) if any(step in steps for steps in asked)]
            total += len(held)
            order = held[(turn := random.randint(0, length)) :][::-1] + held[:turn] + held[:2]
            rows = StoredRows(table, index.runs[source])
            np.testing.assert_equal(rows.take(order), [row_of(table, source, step) for step in order])
            assert rows.length == (length if any(steps.stop > length for steps in asked) else END)
        (stored,) = survey(store).tables
        assert stored.rows == total
        assert not any(check_shards(stored))


def test_a_shard_without_its_entry_does_not_count_and_is_written_anew(tmp_path):
    table = filled_table(tmp_path)
    shard = shard_of(table, "a")
    whole = shard.read_bytes()
    entry_of(shard).unlink()
    shard.write_bytes(whole[:100])
    assert list(table.read_index().runs) == ["b"]

    filled_table(tmp_path)
    assert shard_of(table, "a").read_bytes() == whole


def test_a_repeated_commit_changes_nothing(tmp_path):
    shard = shard_of(filled_table(tmp_path), "a")
    before, inode = snapshot(tmp_path), shard.stat().st_ino
    filled_table(tmp_path)
    assert (snapshot(tmp_path), shard.stat().st_ino) == (before, inode)


def test_a_newer_format_is_refused(tmp_path):
    table = filled_table(tmp_path)
    Path(table.uri, "table.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ActionrecError, match=rf"format version {FORMAT_VERSION + 1}.*Upgrade actionrec"):
        table.create()


def test_a_damaged_entry_names_the_repair(tmp_path):
    table = filled_table(tmp_path)
    entry_of(shard_of(table, "a")).write_text('{"runs": [')
    with pytest.raises(ActionrecError, match=r"is damaged.*inspect --verify --clean"):
        table.read_index()


@pytest.mark.parametrize("kind", [Frames(fps=4), Arrays(fps=4)], ids=["pictures", "arrays"])
def test_shards_are_plain_parquet(tmp_path, kind):
    table = filled_table(tmp_path, kind, steps=3)
    found = pd.read_parquet(f"{table.uri}/shards").sort_values(["source", "step"])
    assert list(found.columns) == ["source", "step", "seconds", "data"]
    assert found.seconds.tolist() == [0, 0.25, 0.5] * 2
    for source, step, _, data in found.itertuples(index=False):
        np.testing.assert_array_equal(np.ravel(data), np.ravel(row_of(table, source, step)))
    assert pq.read_schema(shard_of(table, "a")).metadata[b"actionrec_format_version"] == b"1"


def test_other_settings_or_decoders_make_other_tables():
    kinds = [Frames(fps=5), Frames(fps=6), Frames(fps=5, quality=80), Flow(fps=5), Flow(fps=5, bound=10)]
    names = {Table.of("/s", kind, decoder=decoder).uri for kind in kinds for decoder in ("pyav", "decord")}
    assert len(names) == 10
    assert Table.of("/s", Arrays(fps=5), decoder="decord") == Table.of("/s", Arrays(fps=5))


@pytest.mark.parametrize("name", [name for name in builtin_recipes() if name.endswith(("small", "stream"))])
def test_a_logged_recipe_names_the_tables_that_it_filled(tmp_path, name):
    """Cleaning relies on it."""
    recipe = load_recipe(name)
    (tmp_path / "recipe.yaml").write_text(recipe_yaml(recipe))
    for key, each in load_recipe(tmp_path / "recipe.yaml").inputs.items():
        assert Table.of("/s", each.extract).uri == Table.of("/s", recipe.inputs[key].extract).uri
