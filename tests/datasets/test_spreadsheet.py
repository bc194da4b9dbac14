import contextlib
import csv
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actionrec.datasets import Clip, list_inputs, read_dataset
from actionrec.datasets.numbers import parse_seconds
from actionrec.errors import ActionrecError
from actionrec.recipe.data import DataSettings

CLEAN = """path,label,group,split,start_seconds,stop_seconds,fps
day 1/a.mp4,007,s1,train,1.5,62.14,
day 1/b.npy,NA,s2,val,,,29.97
c.mp4,拿杯子,,,0,3600,
"""

SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";").replace(".5", ",5").replace(".14", ",14").replace(".97", ",97"),
    "tabs": CLEAN.replace(",", "\t"),
    "headings": CLEAN.replace("path,label", "Path,LABEL").replace("start_seconds", "Start (seconds)"),
    "spaces": CLEAN.replace(",", " , ").replace(" 007 ", ' "007"'),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "title": "sep=,\nKitchen study, May\n\n" + CLEAN,
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "windows paths": CLEAN.replace("day 1/", ".\\day 1\\"),
    "clock times": CLEAN.replace("1.5,62.14", "00:01.5,00:01:02.14").replace("3600", "1:00:00"),
    "thousands": CLEAN.replace("3600", '"3,600.0"'),
    "split names": CLEAN.replace("val,", "Validation,").replace("train", "TRAINING"),
    "full-width digits": CLEAN.replace("1.5", "１．５"),
    "pasted twice": CLEAN + CLEAN,
}


def read(folder, text, **settings):
    path = folder / "clips.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(str(path), DataSettings(**settings))


@pytest.mark.parametrize("form", ["clean", *SAVED])
def test_a_csv_reads_the_same_however_it_was_saved(form, tmp_path):
    dataset = read(tmp_path, SAVED.get(form, CLEAN))

    assert dataset.clips == [
        Clip(f"{tmp_path}/day 1/a.mp4", "007", "s1", "train", 1.5, 62.14),
        Clip(f"{tmp_path}/day 1/b.npy", "NA", "s2", "val", fps=29.97),
        Clip(f"{tmp_path}/c.mp4", "拿杯子", None, None, 0, 3600),
    ]
    assert dataset.labels == ["007", "NA", "拿杯子"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "The file is empty"),
        ("file,class\na.mp4,x", "no header row .* starts with 'file,class'"),
        ("path,label\n", "no rows"),
        ("path,label,Label\na,b,c", "row 1: two columns are called label"),
        ("path,label,start,end\na,b,1,2", "row 1: the column 'start' .* start_seconds"),
        ("path,label,gruop\na,b,1", "'gruop' .* group"),
        ("Title\npath,label\n\na.mp4,", "row 4: the label is empty"),
        ("path,label\na.mp4,cut, then stir", "row 2: there are 3 cells"),
        ('path,label,comment\na.mp4,x,"dark\nb.mp4,y,', "row 2: .*never closed"),
        ('path,label\na.mp4,"cut\nb.mp4,stir', "row 2: .*quotation mark"),
        ('path,label\na.mp4,"cut', "row 2: .*quotation mark"),
        ("path,label\nC:\\clips\\a.mp4,x", "row 2: .*Windows drive"),
        ("path,label\nhttps://example.invalid/a.mp4,x", "row 2: .*URL"),
        ("path,label,split\na,x,tset", "row 2: Unknown split 'tset'. Did you mean 'test'"),
        (CLEAN.replace("1.5", "-1"), "row 2: start_seconds '-1' is not a number"),
        (CLEAN.replace("1.5", "nan"), "row 2: start_seconds 'nan'"),
        (CLEAN.replace("1.5", "00:00:01:12"), "row 2: start_seconds '00:00:01:12'"),
        (CLEAN.replace("1.5", "70"), "row 2: stop_seconds .* later"),
        (CLEAN.replace("3600", "1e999"), "row 4: .*limit"),
        (CLEAN.replace("29.97", "0"), "row 3: fps must be"),
        (CLEAN.replace("3600", '"3,600"'), "row 4: .*ambiguous. Write 3600 or 3.600"),
        (SAVED["semicolons"].replace("3600", "3.600"), "row 4: .*ambiguous. Write 3600 or 3,600"),
        ('path,label,stop_seconds\na,x,"2,5"\nb,x,1.234', "row 3: .*ambiguous"),
        (CLEAN.encode("utf-16"), 'save it as "CSV UTF-8"'),
        ("path,label\na,café".encode("cp1252"), r"not UTF-8 text \(line 2\)"),
    ],
)
def test_a_doubtful_csv_is_refused_with_the_row_and_the_cause(text, message, tmp_path):
    with pytest.raises(ActionrecError, match=message):
        read(tmp_path, text)


def test_what_is_left_out_or_looks_mistyped_is_noted(tmp_path):
    dataset = read(tmp_path, "path,label,comment,,\na,Walk,\nb,walk,,?\nb,walk,again\n")

    assert dataset.labels == ["Walk", "walk"]
    ignored, repeated, alike = dataset.notes
    assert ignored.endswith("comment, column 4.")
    assert repeated.endswith("left out: 1.")
    assert "'Walk' and 'walk'" in alike


def test_groups_that_look_alike_are_noted(tmp_path):
    (note,) = read(tmp_path, "path,label,group\na,x,P07\nb,x,p7\nc,x,p70\nd,x,p700").notes
    assert note.endswith("different splits: 'P07' and 'p7'.")


@pytest.mark.parametrize(
    ("column", "value", "group"), [("fps", "", "Jump_g01"), ("group", "ann", "ann"), ("split", "test", None)]
)
def test_a_name_implies_its_group_unless_the_list_decides(tmp_path, column, value, group):
    (clip,) = read(tmp_path, f"path,label,{column}\nv_Jump_g01_c02.avi,x,{value}").clips
    assert clip.group == group


def test_absolute_and_s3_paths_stay(tmp_path):
    clips = read(tmp_path, "path,label\n/data/a.mp4,x\ns3://bucket/b.mp4,y\n../c.mp4,y").clips

    assert [clip.path for clip in clips] == ["/data/a.mp4", "s3://bucket/b.mp4", f"{tmp_path.parent}/c.mp4"]


def test_a_list_for_prediction_needs_only_paths(tmp_path):
    (tmp_path / "in.CSV").write_text("path;start_seconds;fps\na.npy;1,5;10\n")

    found = list_inputs(str(tmp_path / "in.CSV"))
    assert found.clips == [Clip(f"{tmp_path}/a.npy", "", start_seconds=1.5, fps=10)]


@given(st.integers(0, 10**7))
def test_clock_times_equal_their_decimal_form(hundredths):
    seconds, rest = divmod(hundredths, 100)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{rest:02}"

    assert parse_seconds(clock) == parse_seconds(f"{seconds},{rest:02}") == float(f"{seconds}.{rest:02}")


@given(st.text("ab0 ,;\"'=é拿", min_size=1).map(str.strip).filter(bool), st.sampled_from(",;\t"))
def test_labels_stay_as_typed(tmp_path_factory, label, delimiter):
    path = tmp_path_factory.mktemp("labels") / "typed.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["path", "label"], ["a.mp4", label]])

    assert read_dataset(str(path), DataSettings()).labels == [label]


@given(st.text('a1:.,;"\n\r\0 -e', max_size=30))
def test_any_body_gives_valid_clips_or_our_error(tmp_path_factory, body):
    with contextlib.suppress(ActionrecError):
        clips = read(tmp_path_factory.mktemp("labels"), f"path,label,stop_seconds\na,b,{body}").clips
        assert all(clip.label and (clip.stop_seconds is None or clip.stop_seconds > 0) for clip in clips)


def test_background_fills_the_gaps_before_and_between_segments(tmp_path):
    rows = ["a,x,g,test,12,14", "a,x,g,test,2,4", "a,y,g,test,3,6", "a,y,g,test,14.1,16.1", "b,y,h,train,,"]
    text = "\n".join(["path,label,group,split,start_seconds,stop_seconds", *rows])
    dataset = read(tmp_path, text, background=True)

    assert dataset.labels == ["x", "y", "background"]
    assert dataset.clips[5:] == [
        Clip(f"{tmp_path}/a", "background", "g", "test", start, pytest.approx(start + 2))
        for start in (0, 6, 8, 10)
    ]
    assert "no gaps" in read(tmp_path, "path,label\na,x", background=True).notes[0]


def test_importing_the_readers_loads_no_heavy_library():
    check = "import sys, actionrec.datasets; print({'torch', 'av', 'pandas'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_list_of_paths_with_spare_columns(tmp_path, delimiter):
    (tmp_path / "in.csv").write_text("path,,\na.mp4,,\nb.mp4,,later\n".replace(",", delimiter))
    found = list_inputs(str(tmp_path / "in.csv"))
    assert found.clips == [Clip(f"{tmp_path}/a.mp4", ""), Clip(f"{tmp_path}/b.mp4", "")]
    assert found.notes == ["These columns are not read: column 3."]


@pytest.mark.parametrize("heading", ["t_start", "Clip end", "segment_start_time"])
def test_times_under_another_heading_are_not_dropped(tmp_path, heading):
    (tmp_path / "in.csv").write_text(f"path,{heading}\na.mp4,1\n")
    with pytest.raises(ActionrecError, match=r"If it holds \w+_seconds, call it that"):
        list_inputs(str(tmp_path / "in.csv"))


def with_groups(folder, groups):
    rows = "".join(f"{n}.mp4,{'ab'[n % 2]},{group.strip('-')}\n" for n, group in enumerate(groups.split()))
    (folder / "groups.csv").write_text("path,label,group\n" + rows)
    return str(folder / "groups.csv")


@pytest.mark.parametrize("groups", ["ann - - bo - -", "ann - bo - cy ann - bo -"])
def test_merged_group_cells_are_refused(tmp_path, groups):
    with pytest.raises(ActionrecError, match=r"row 3: the group is empty.*Were cells merged"):
        read_dataset(with_groups(tmp_path, groups), DataSettings())
    assert len(list_inputs(with_groups(tmp_path, groups)).clips) == len(groups.split())


@pytest.mark.parametrize("groups", ["ann ann - bo bo -", "ann bo cy - ann -", "- ann - bo ann bo"])
def test_clips_without_a_group_are_counted(tmp_path, groups):
    notes = read_dataset(with_groups(tmp_path, groups), DataSettings()).notes
    assert notes == ["Rows with no group may be put in any split: 2 of 6."]


def test_blanks_that_follow_their_file_or_group_are_not_merged_cells(tmp_path):
    def read(*rows):
        (tmp_path / "in.csv").write_text("\n".join(["path,label,group,split,start_seconds", *rows]))
        return read_dataset(str(tmp_path / "in.csv"), DataSettings()).clips

    assert len(read("a,x,ann,,0", "a,y,,,5", "b,x,bo,,0", "b,y,,,5")) == 4
    assert len(read("a,x,ann,train", "b,y,ann,", "c,x,bo,test", "d,y,bo,")) == 4
    with pytest.raises(ActionrecError, match="row 3: the split is empty"):
        read("a,x,,train", "b,y,,", "c,x,,test", "d,y,,")


def test_prediction_does_not_judge_columns_that_it_does_not_use(tmp_path):
    (tmp_path / "in.csv").write_text("path,label,split\nv_Jump_g01_c01.avi,a,holdout\n")
    found = list_inputs(str(tmp_path / "in.csv"))
    assert (found.clips, found.notes) == ([Clip(f"{tmp_path}/v_Jump_g01_c01.avi", "")], [])
