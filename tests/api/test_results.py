"""The public functions return what their types in `actionrec.results` say."""

from typing import get_type_hints

import actionrec
from actionrec.results import IngestResult, TrainResult
from tests.support.tiny import QUICK
from tests.support.typed import misfits


def test_a_wrong_result_is_noticed():
    wrong = {"stored": "1", "rejected": [{"path": "a", "reason": None}], "skipped_segments": [], "more": 1}
    assert sorted(misfits(wrong, IngestResult)) == [
        "result has an undeclared more",
        "result lacks reused",
        "result.rejected.0.reason is None",
        "result.stored is '1'",
    ]


def test_results_have_their_declared_keys_and_types(trained, workspace):
    def check(verb, *arguments, **options):
        assert misfits(verb(*arguments, **options), get_type_hints(verb)["return"]) == [], verb.__name__

    videos, here = sorted(trained.data.rglob("*.mp4"))[:2], {"workspace": workspace}
    assert misfits(trained.result, TrainResult) == []
    check(actionrec.labels, trained.data)
    check(actionrec.ingest, trained.data, "demo", QUICK, **here)
    check(actionrec.evaluate, "tiny", trained.data, **here)
    check(actionrec.predict, "tiny", videos[0], timeline=True, **here)
    (workspace / "empty.mp4").touch()
    check(actionrec.predict, "tiny", [*videos, workspace / "empty.mp4"], engine="local", **here)
    check(actionrec.promote, "tiny", force=True, **here)
    check(actionrec.inspect, verify=True, clean=True, forget_rejects=True, dry_run=True, **here)
