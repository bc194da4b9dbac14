"""Arrays of skeletons as other tools save them."""

import itertools
import pickle

import numpy as np
import pytest

import actionrec
from actionrec.errors import ActionrecError, BadSource
from actionrec.extract.kinds.skeletons import Skeletons
from actionrec.extract.sources import find_source, source_from_bytes
from actionrec.store import file_index
from actionrec.store.table import Extracted, Table
from tests.support.pose_files import bodies


def saved(path, array):
    path.parent.mkdir(exist_ok=True)
    np.save(path, array)
    return find_source(str(path))


def read(source, **settings):
    return Skeletons(**{"fps": 30, "persons": None} | settings).fitted_to([source]).load(source)


def arranged(poses, axes):
    return poses.transpose(["TPJC".index(letter) for letter in axes])


@pytest.mark.parametrize("shape", [(40, 1, 17, 2), (40, 2, 8, 2), (40, 5, 17, 2), (300, 2, 25, 3)])
def test_every_order_of_axes_is_read_when_named_and_the_tools_orders_unasked(shape, tmp_path):
    poses = bodies(*shape)
    for axes in map("".join, itertools.permutations("TPJC")):
        source = saved(tmp_path / "a.npy", arranged(poses, axes))
        np.testing.assert_array_equal(read(source, persons=shape[1], axes=axes.lower()), poses)
        if axes in ("TPJC", "PTJC", "CTJP", "TJCP", "PCJT"):
            np.testing.assert_array_equal(read(source, persons=shape[1]), poses, err_msg=axes)


@pytest.mark.parametrize("axes", ["TJC", "CTJ", "JCT", "TCJ"])
def test_one_person_in_any_order(axes, tmp_path):
    poses = bodies(40, 1, 20, 3)
    source = saved(tmp_path / "a.npy", arranged(poses, "P" + axes)[0])
    np.testing.assert_array_equal(read(source), poses)


def test_an_order_that_the_values_do_not_settle_is_refused_with_the_setting(tmp_path):
    noise = np.random.default_rng(0).uniform(1, 400, (2, 40, 17, 2))
    with pytest.raises(BadSource, match=r"another order.*inputs\.skeletons\.extract\.axes=\w{4} or"):
        read(saved(tmp_path / "a.npy", noise))
    with pytest.raises(BadSource, match="does not fit"):
        read(saved(tmp_path / "a.npy", noise), axes="TCJP")
    with pytest.raises(ActionrecError, match="once each"):
        actionrec.ingest(tmp_path, "sttformer-small", ["inputs.skeletons.extract.axes=TTC"])


def unusual_but_right():
    flickering, fish = bodies(64, 2, 20, 3), bodies(40, 6, 3, 2)
    centred, flat = bodies(40, 1, 17, 3), bodies(40, 1, 17, 3)
    flat[..., 2] = 0
    return [
        np.where(np.arange(64)[:, None, None] % 2, flickering[:, 0], flickering[:, 1])[:, None],
        fish,
        centred - centred[:, :, :1],
        flat,
        bodies(40, 1, 17, 3) / 600,
        bodies(2, 2, 17, 2),
        np.random.default_rng(0).normal(size=(12, 6, 25, 3)).astype(np.float32),
    ]


@pytest.mark.parametrize("poses", unusual_but_right())
def test_arrays_in_the_usual_form_keep_their_rows_and_their_names(poses, tmp_path):
    source, plain = saved(tmp_path / "a.npy", poses), Skeletons(fps=30, persons=poses.shape[1])
    np.testing.assert_array_equal(plain.fitted_to([source]).load(source), poses, strict=True)
    assert source.mark() == ""
    assert list(plain.fitted_to([source]).model_dump()) == ["fps", "kind", "persons", "copy_single_person"]


@pytest.mark.parametrize(
    "poses", [bodies(40, 1, 17), bodies(40, 1, 17) / 600, bodies(40, 1, 17, 3) * [-1, 1, 1]]
)
def test_zero_for_an_unseen_joint_is_the_same_as_nan(poses, tmp_path):
    zeros, holes = poses.copy(), poses.copy()
    zeros[10:20, :, 3], zeros[:, :, 9], holes[10:20, :, 3], holes[:, :, 9] = 0, 0, np.nan, np.nan
    found = read(saved(tmp_path / "a.npy", zeros))
    np.testing.assert_array_equal(found, read(saved(tmp_path / "b.npy", holes)))
    assert found.all()


@pytest.mark.parametrize(("coordinates", "unit"), [(2, 1), (2, 600), (3, 600)])
def test_a_confidence_is_no_coordinate_and_marks_unseen_joints(coordinates, unit, tmp_path):
    poses = bodies(40, 1, 17, coordinates) / unit
    scores = np.random.default_rng(0).uniform(0.3, 1, (40, 1, 17, 1))
    poses[7, :, 2], scores[7, :, 2] = 5 / unit, 0.02
    source = saved(tmp_path / "a.npy", np.concatenate([poses, scores], axis=3))
    np.savez(tmp_path / "a.npz", keypoints=poses, keypoint_scores=scores[..., 0], about={"fps": 30})
    poses[7, :, 2] = (poses[6, :, 2] + poses[8, :, 2]) / 2
    np.testing.assert_allclose(read(source), poses, rtol=1e-6)
    sent = source_from_bytes((tmp_path / "a.npz").read_bytes(), reads=Skeletons.reads)
    np.testing.assert_allclose(read(sent), poses, rtol=1e-6)
    assert read(source, confidence=False).shape[3] == 3


def test_an_archive_is_read_and_a_pickle_or_a_doubtful_archive_says_what_to_save(tmp_path):
    poses = bodies(40, 1, 17)[:, 0]
    np.savez_compressed(tmp_path / "a.npz", poses)
    np.savez(tmp_path / "b.npz", left=poses, right=poses)
    (tmp_path / "c.pkl").write_bytes(pickle.dumps({"keypoint": poses}))
    (tmp_path / "clips.csv").write_text("path,label\na.npz,a\nb.npz,b\nc.pkl,c\n")
    result = actionrec.ingest(
        tmp_path / "clips.csv", "auto", ["data.max_rejected=1"], workspace=tmp_path / "w"
    )
    doubtful, pickled = (each["reason"] for each in result["rejected"])
    assert result["stored"] == 1 and "left, right" in doubtful and "save one array as .npy" in pickled


def test_only_the_rows_that_the_first_release_misread_are_made_again(tmp_path):
    right, zeros = bodies(40, 1, 17), bodies(40, 1, 17, seed=1)
    zeros[3, :, 4] = 0
    arrays = {"right": right, "zeros": zeros, "turned": arranged(right, "PTJC")}
    store = str(tmp_path / "w/store")
    table = Table.of(store, Skeletons(fps=30, persons=1))
    table.create()
    (tmp_path / "clips").mkdir()
    for name, array in arrays.items():
        source = saved(tmp_path / f"clips/a/{name}.npy", array)
        content = source.content_hash()
        file_index.remember(store, {source.path: (source.stamp, content, None, None)})
        if name == "turned":
            table.commit([], {content: "its axes seem to be in another order"})
        else:
            table.commit([Extracted(content, range(2**31 - 1), list(array))], {})
    result = actionrec.ingest(tmp_path / "clips", "sttformer-small", workspace=tmp_path / "w")
    assert (result["stored"], result["reused"], result["rejected"]) == (2, 1, [])
