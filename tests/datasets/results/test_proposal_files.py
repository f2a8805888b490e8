"""Proposal formats, read as their consumers do. The test box covers columns 10 to 29 and rows 20 to 59."""

import json
import pickle

import h5py
import numpy as np
import pytest
from scipy.io import loadmat
from seldet import SeldetError
from seldet.datasets.results.proposal_files import is_proposal_file, read_proposals, write_proposals
from seldet.imaging.detections import ScoredBoxes

PROPOSALS = ScoredBoxes(np.array([[10, 20, 30, 60]], np.int32), np.array([0.5], np.float32))
EMPTY_PROPOSALS = ScoredBoxes(np.empty((0, 4), np.int32), np.empty(0, np.float32))
RECORDS = [("000005", PROPOSALS), ("000007", EMPTY_PROPOSALS), ("000012", PROPOSALS)]
READABLE_FORMATS = [("hdf5", "out.h5"), ("json", "out.jsonl"), ("mat", "out.mat"), ("npy", "out")]


def write_and_unpickle(tmp_path, format_name, records=RECORDS):
    write_proposals(tmp_path / "out.pkl", records, format_name)
    content = (tmp_path / "out.pkl").read_bytes()
    assert content.startswith(b"\x80\x02") and b"_core" not in content  # for Python 2 and NumPy 1
    return pickle.loads(content, encoding="latin1")


def test_hdf5_stores_ids_offsets_and_settings(tmp_path):
    write_proposals(tmp_path / "out.h5", RECORDS, settings={"mode": "fast"})
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["ids"].asstr()[:].tolist() == ["000005", "000007", "000012"]
        assert file["offsets"][:].tolist() == [0, 1, 1, 2]
        assert (file["boxes"][1].tolist(), file["scores"][1]) == ([10, 20, 30, 60], 0.5)
        assert json.loads(file.attrs["settings"]) == {"mode": "fast"}


def test_json_lines_are_written_to_stdout(capsys):
    write_proposals(None, RECORDS[:1])
    assert json.loads(capsys.readouterr().out) == {
        "image": "000005",
        "boxes": [[10, 20, 30, 60]],
        "scores": [0.5],
    }


def test_mat_is_y_first_one_based_and_inclusive(tmp_path):
    write_proposals(tmp_path / "out.mat", RECORDS)
    cells = loadmat(tmp_path / "out.mat")["boxes"]
    assert cells.shape == (1, 3)
    assert [cell.tolist() for cell in cells.ravel()] == [[[21, 11, 60, 30]], [], [[21, 11, 60, 30]]]


def test_detectron_is_zero_based_and_inclusive(tmp_path):
    content = write_and_unpickle(tmp_path, "detectron")
    assert content["indexes"] == [5, 7, 12]
    assert (content["boxes"][0].tolist(), content["boxes"][0].dtype) == ([[10, 20, 29, 59]], np.float32)
    assert content["scores"][0].tolist() == [0.5] and content["boxes"][1].shape == (0, 4)


def test_detectron2_is_half_open(tmp_path):
    content = write_and_unpickle(tmp_path, "detectron2")
    assert content["ids"] == ["000005", "000007", "000012"]
    assert (content["boxes"][0].tolist(), content["objectness_logits"][0].tolist()) == (
        [[10, 20, 30, 60]],
        [0.5],
    )


@pytest.mark.parametrize(
    ("name", "index", "image_id"),
    [("2008_000003", 2008000003, "2008_000003"), ("COCO_val2014_000000000042", 42, 42),
     ("000000000139", 139, 139), ("cat", 0, "cat")],
)  # fmt: skip
def test_pickle_ids_match_consumer_datasets(tmp_path, name, index, image_id):
    assert write_and_unpickle(tmp_path, "detectron", [(name, PROPOSALS)])["indexes"] == [index]
    assert write_and_unpickle(tmp_path, "detectron2", [(name, PROPOSALS)])["ids"] == [image_id]


def test_npy_is_half_open(tmp_path):
    write_proposals(tmp_path / "out", RECORDS, "npy")
    boxes = np.load(tmp_path / "out" / "000005.npy")
    assert (boxes.tolist(), boxes.dtype) == ([[10, 20, 30, 60]], np.float32)


@pytest.mark.parametrize(("format_name", "name"), READABLE_FORMATS)
def test_proposals_round_trip(tmp_path, format_name, name):
    write_proposals(tmp_path / name, RECORDS, format_name)
    assert is_proposal_file(tmp_path / name)
    assert [boxes.tolist() for boxes in read_proposals(tmp_path / name, ["000012", "000007"])] == [
        PROPOSALS.boxes.tolist(),
        [],
    ]
    with pytest.raises(SeldetError, match="no proposals for 1 of 2 images, such as other"):
        list(read_proposals(tmp_path / name, ["000005", "other"]))


@pytest.mark.parametrize(("format_name", "name"), READABLE_FORMATS[:3])
def test_interrupted_write_is_atomic_and_truncated_file_is_rejected(tmp_path, format_name, name):
    def generate_interrupted_records():
        yield RECORDS[0]
        raise KeyboardInterrupt

    path = tmp_path / name
    write_proposals(path, RECORDS, format_name)
    original_bytes = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_proposals(path, generate_interrupted_records(), format_name)
    assert path.read_bytes() == original_bytes and list(tmp_path.iterdir()) == [path]
    path.write_bytes(original_bytes[: len(original_bytes) // 2])
    with pytest.raises(SeldetError, match="not a readable proposals file"):
        list(read_proposals(path, ["000005"]))


def test_pickles_and_newer_versions_are_rejected(tmp_path):
    write_and_unpickle(tmp_path, "detectron")
    with pytest.raises(SeldetError, match="pickles can run code"):
        list(read_proposals(tmp_path / "out.pkl", []))
    with pytest.raises(SeldetError, match="detectron or detectron2"):
        write_proposals(tmp_path / "out.pkl", RECORDS)
    write_proposals(tmp_path / "out.h5", RECORDS)
    with h5py.File(tmp_path / "out.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(SeldetError, match="format 99"):
        list(read_proposals(tmp_path / "out.h5", []))
