import json

import h5py
import pytest
import seldet
from seldet import Detector, SeldetError
from seldet.detector import serialization
from seldet.detector.stages import WordStage
from seldet.proposals import search


def test_save_after_load_is_byte_identical(model, demo_run, tmp_path):
    model.save(tmp_path / "copy.h5")
    assert (tmp_path / "copy.h5").read_bytes() == demo_run.model.read_bytes()


def test_model_stores_its_ranker_and_recipe(model, image, monkeypatch):
    monkeypatch.setattr(search, "load_pretrained_ranker", None)
    assert len(model.propose(image)) == model.training["recipe"]["boxes"] == 200
    assert model.version == seldet.__version__


def test_file_has_the_documented_schema(demo_run):
    with h5py.File(demo_run.model) as file:
        settings, group_names = json.loads(file["settings"][()]), set(file)
    assert group_names == {
        *("format_version", "settings", "ranker", "rescorer"),
        *("codebook_opponent", "tables", "fisher", "second_stage", "templates"),
    }
    assert set(settings) == {
        *("classes", "tone_curve", "size", "tiling", "search", "stages", "nms", "rescore", "vote"),
        *("votes_once", "suppresses_voters", "refinements", "moves", "thresholds", "seldet", "training"),
    }
    stage_versions = [(stage["kind"], stage["version"]) for stage in settings["stages"]]
    assert stage_versions == [("words", 1), ("fisher", 1), ("templates", 1)]


def test_unknown_stage_version_is_rejected(demo_run, monkeypatch):
    monkeypatch.setattr(WordStage, "version", 0)
    with pytest.raises(SeldetError, match="a words stage of version 1"):
        Detector.load(demo_run.model)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[:-9], "checksum mismatch"),
        (lambda content: content[:9000] + bytes([content[9000] ^ 1]) + content[9001:], "checksum mismatch"),
        (lambda content: b"", "not a seldet model"),
        (lambda content: content[512:], "not a seldet model"),
    ],
)
def test_corrupt_file_is_rejected_by_name(demo_run, tmp_path, corrupt, message):
    (tmp_path / "bad.h5").write_bytes(corrupt(demo_run.model.read_bytes()))
    with pytest.raises(SeldetError, match=f"bad.h5: {message}"):
        Detector.load(tmp_path / "bad.h5")


def test_newer_format_is_rejected(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(serialization, "FORMAT_VERSION", 99)
        model.save(tmp_path / "new.h5")
    with pytest.raises(SeldetError, match="format 99 is newer"):
        Detector.load(tmp_path / "new.h5")
