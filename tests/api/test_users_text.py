"""Labels and names in any script reach pictures, files and the terminal as text."""

import sys

import pytest

import actionrec
from actionrec import ActionrecError, cli
from actionrec.console import say
from actionrec.outputs.drawing import timeline_picture
from tests.support import bundles
from tests.support.tiny import QUICK
from tests.support.videos import numbered_video

ESCAPES, SPELT_OUT = "\x1b]0;a\x07\x9b2J\r", r"\x1b]0;a\x07\x9b2J\r"


@pytest.mark.filterwarnings("error:Glyph")
def test_labels_in_other_scripts_are_drawn():
    def picture(label):
        span = {"start_seconds": 0, "stop_seconds": 1}
        return timeline_picture(
            [span | {"path": "/厨房.mp4", "segments": [span | {"label": label, "score": 1}]}]
        )

    # A box would be the same for every character of a script.
    labels = ["挥手", "跑步", "はしる", "달리기", "бег", "رکض"]
    assert len(set(map(picture, labels))) == len(labels)


def test_the_longest_name_is_registered_and_a_longer_one_refused_at_once(trained, workspace):
    longest = "动" * 66 + "ab"
    with pytest.raises(ActionrecError, match=r"takes 201 bytes .* Choose a shorter name"):
        actionrec.train("no such data", "demo", {"name": longest + "c"}, workspace=workspace)
    actionrec.train(trained.data, "demo", QUICK | {"name": longest, "train.epochs": 0}, workspace=workspace)
    assert actionrec.promote(longest, force=True, workspace=workspace)["promoted"]
    assert len(actionrec.predict(longest, trained.data / "wave", workspace=workspace)) == 12


def test_control_characters_do_not_reach_the_terminal(tmp_path, monkeypatch, capfd):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["actionrec", *map(str, arguments), "-w", str(tmp_path / "work")])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return capfd.readouterr().out + str(ended.value)

    # The command line's settings are for a process of its own.
    for setting in ("signal.signal", "gc.set_threshold", "gc.freeze"):
        monkeypatch.setattr(setting, lambda *_: None)
    model = bundles.folder_of(bundles.counter(tmp_path / "model", [f"挥手\u3000{ESCAPES}!"], fps=5, steps=2))
    (model / "MLmodel").touch()
    video = numbered_video(tmp_path, "clip.mp4", count=1).path
    assert f"挥手\u3000{SPELT_OUT}! 100.0%" in command("predict", model, video)
    assert SPELT_OUT in command("predict", model, f"{ESCAPES}.mp4")
    say(ESCAPES)
    assert capfd.readouterr().err == SPELT_OUT + "\n"
