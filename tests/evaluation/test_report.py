import base64
import math
import re
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from actionrec.datasets.clips import Clip
from actionrec.evaluation.charts import BOTTOM, TOP, line_chart
from actionrec.evaluation.report import MISTAKES, Details, Suspect, render_report
from actionrec.evaluation.timelines import Recording, Segment
from tests.support.predictions import guessed, scored


class Page(HTMLParser):
    """A rendered report: its tags, its text and the cells of each table row."""

    def __init__(self, predictions, **options):
        super().__init__()
        self.tags, self.text, self.rows, self.in_table = [], "", [], False
        defaults = {"title": "Report", "facts": {}, "curves": [], "pictures": lambda clip: []}
        self.html = render_report(predictions, **defaults | options)
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "tr":
            self.in_table = True
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self.in_table &= tag != "table"

    def handle_data(self, data):
        self.text += data
        if self.in_table and self.rows[-1]:
            self.rows[-1][-1] += data.strip()


def test_the_page_holds_the_results():
    clips = [Clip(f"/{i}", label, group=f"g{i % 2}", subsets=("day",)) for i, label in enumerate("aaab")]
    page = Page(guessed(clips, "aabb", "ab"))
    assert "75.0%95% interval 30.1% to 95.4%" in page.text
    for row in (
        ["a", "2", "1"],  # the matrix
        ["b", "", "1"],
        ["a", "b", "1", "33.3%"],  # the confused pair
        ["a", "2", "3", "66.7%", ""],
        ["g0", "1", "2", "50.0%", ""],
        ["day", "3", "4", "75.0%", ""],
    ):
        assert row in page.rows


def test_names_stay_text_and_nothing_is_fetched():
    name = '"><script src=x></script> $a$ {{ 1 }} 走る &amp;'
    clip = Clip(f"/{name}.mp4", name, group=name, subsets=(name,))
    curves = [{"stage": stage, "epoch": 1, "train_loss": 1, "train_top1": 0.5} for stage in (name, "all")]
    options = {"title": name, "facts": {name: name}, "warning": name, "curves": curves}
    page = Page(guessed([clip], "b", [name, "b"]), **options, pictures=lambda clip: [b"jpeg"])
    assert page.text.count("<script") == page.text.count(name) > 10
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    assert [attrs["src"][:5] for _, attrs in page.tags if "src" in attrs] == ["data:"]


def test_the_worst_mistakes_are_confident_and_varied():
    rows = [[0.49 - i / 100, 0.51 + i / 100, 0] for i in range(30)] + [[0.3, 0.3, 0.4], [1, 0, 0]]
    page = Page(scored("a" * 32, rows, "abc"), pictures=lambda clip: [clip.path.encode()])
    shown = [
        base64.b64decode(attrs["src"].split(",")[1]).decode() for tag, attrs in page.tags if tag == "img"
    ]
    assert shown == [f"/clips/{i}.mp4" for i in [*range(29, 30 - MISTAKES, -1), 30]]


def test_clips_that_could_not_be_right_are_accounted_for():
    page = Page(scored("aaz", [[1, 0], [0, 0], [0, 1]], "ab"))
    assert "1 clip of classes that the model does not have" in page.text
    assert "1 clip without scores" in page.text
    assert ["", "a", "b", "z", "no scores"] in page.rows
    assert ["a", "1", "", "", "1"] in page.rows


def test_anticipation_is_shown_for_every_horizon():
    predictions = scored("a", [[[0, 1], [1, 0]]], "ab", horizons=(2, 1), verbs={"a": "cut", "b": "cut"})
    page = Page(predictions)
    assert "Top-1 accuracy, 1 s ahead" in page.text
    assert ["Action top-1", "0.0%", "100.0%"] in page.rows
    assert ["Verb top-1", "100.0%", "100.0%"] in page.rows
    lines = [attrs["points"] for tag, attrs in page.tags if tag == "polyline"]
    assert [[float(y) for y in re.findall(r",(\S+)", line)] for line in lines] == [[BOTTOM, TOP], [TOP, TOP]]


@pytest.mark.parametrize(
    "values", [[0.0], [math.nan, None], [3e-7, math.inf, 1e-7], [1e9, None, *range(500)]]
)
def test_charts_keep_odd_values_inside_the_plot(values):
    labels = [str(i) for i in range(len(values))]
    chart = line_chart("Loss", {"Training": values}, x_title="Epoch", x_labels=labels, percent=False)
    heights = [y for _, y in chart.lines.get("Training", [])]
    assert len(heights) == sum(value is not None and math.isfinite(value) for value in values)
    assert all(TOP <= y <= BOTTOM for y in heights)
    assert 1 <= len(chart.x_ticks) <= 12 and 2 <= len(chart.y_ticks) <= 7


def test_thousands_of_classes_make_a_small_page_with_the_worst_first():
    labels = [f"class {i}" for i in range(2513)]
    scores = np.eye(2513, dtype=np.float32)[[*range(2513), 7, 7]]
    page = Page(scored([*labels, labels[2000], labels[2000]], scores, labels))
    results = [row for row in page.rows if len(row) == 6 and row[0].startswith("class")]
    assert len(results) == 2513
    assert results[0][:4] == ["class 2000", "1", "3", "33.3%"]
    assert ["class 2000", "1", "2", *[""] * 19] in page.rows
    assert "<summary>2,501 more" in page.html
    assert len(page.html) < 400_000


def test_truth_is_drawn_above_the_prediction_for_each_recording():
    truth, found = [Segment(0, 2, "a"), Segment(6, 10, "b")], [Segment(0, 2, "a"), Segment(7, 8, "a")]
    recordings = (Recording("/good", truth, truth), Recording("/bad", truth, found, [(0, 3), (5, 10)]))
    page = Page(replace(guessed("ab", "ab", "ab"), recordings=recordings))
    bars = [
        (tag, attrs["style"].partition(";background")[0])
        for tag, attrs in page.tags
        if "left:" in attrs.get("style", "")
    ]
    hole, first = ("u", "left:30.0%;width:20.0%"), ("i", "left:0.0%;width:20.0%")
    assert bars[:6] == [
        hole,
        first,
        ("i", "left:60.0%;width:40.0%"),
        hole,
        first,
        ("i", "left:70.0%;width:10.0%"),
    ]
    assert "Segment F1@5075.0%" in page.text
    assert ["b", "2", "1", "1", "66.7%"] in page.rows


def test_what_the_run_found_is_listed_as_text():
    name = "<script>"
    gap = {
        "path": name,
        "start_seconds": 3,
        "stop_seconds": 9,
        "events": [{"label": name, "start_seconds": 4}],
    }
    details = Details(
        class_sizes={"Training": Counter("aab"), "Test": Counter("a")},
        rejected=[(name, "it is empty")],
        suspects=[Suspect(Clip(f"/{n}", "a"), name) for n in range(14)],
        doubted_gaps=[gap],
        cross_validation=guessed("aabb", "abab", "ab"),
    )
    page = Page(guessed("a", "a", "ab"), details=details, pictures=lambda clip: [b"jpeg"])
    tags = Counter(tag for tag, _ in page.tags)
    assert (tags["script"], tags["img"]) == (0, 12)
    for row in (
        ["b", "1", "0"],
        [name, "it is empty"],
        ["/13", "a", name],
        [f"{name} from 3 s to 9 s", f"{name} at 4 s"],
    ):
        assert row in page.rows
    assert "no better than chance: it gets 50.0% of 4 clips" in page.text
