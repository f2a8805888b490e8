import errno
import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seldet.runtime.cache.store import Cache
from seldet.runtime.parallel.workers import Workers

ENTRY = {
    "words": np.arange(600, dtype=np.uint16).reshape(20, 30),
    "empty": np.empty((0, 4)),
    "scalar": np.array(0.5),
    "structured": np.array([(1, [2, 3]), (4, [5, 6])], [("image", "i4"), ("box", "f4", 2)]),
    "strings": np.array(["кот", ""]),
    "non_contiguous": np.arange(12).reshape(3, 4).T[::2],
}


@dataclass(frozen=True)
class Config:
    stride: int


def test_entry_is_computed_once_and_round_trips(tmp_path):
    cache = Cache(tmp_path)
    cache.get_or_compute("words", ["image", Config(2)], lambda: ENTRY)
    unpickled_cache = pickle.loads(pickle.dumps(cache))
    entry = unpickled_cache.get_or_compute("words", ["image", Config(np.int64(2))], pytest.fail)
    for array_name, expected_array in ENTRY.items():
        np.testing.assert_array_equal(entry[array_name], expected_array, strict=True)
    assert cache.load("words", ["image", Config(3)]) is cache.load("boxes", ["image", Config(2)]) is None
    assert entry["words"].flags.writeable


def test_file_copied_from_another_key_is_cache_miss(tmp_path):
    cache = Cache(tmp_path)
    cache.store("words", 0, ENTRY)
    cache.get_path("words", 1).parent.mkdir(exist_ok=True)
    shutil.copy(cache.get_path("words", 0), cache.get_path("words", 1))
    assert cache.load("words", 1) is None


@given(offset_fraction=st.floats(0, 1, exclude_max=True), truncate=st.booleans())
def test_corrupt_entry_is_recomputed(tmp_path_factory, offset_fraction, truncate):
    cache = Cache(tmp_path_factory.getbasetemp() / "corrupt")
    cache.store("words", 1, ENTRY)
    content = bytearray(cache.get_path("words", 1).read_bytes())
    offset = int(offset_fraction * len(content))
    content[offset] ^= 1
    cache.get_path("words", 1).write_bytes(content[:offset] if truncate else content)
    assert cache.get_or_compute("words", 1, lambda: {"new": 7}) == cache.load("words", 1) == {"new": 7}


def test_concurrent_writers_share_cache(tmp_path):
    def store_and_load(task_index):
        Cache(tmp_path).store("words", task_index % 2, ENTRY)
        return Cache(tmp_path).get_or_compute("words", task_index % 2, pytest.fail)["words"].sum()

    assert set(Workers(4).map(store_and_load, range(40), "")) == {ENTRY["words"].sum()}
    assert len(list(tmp_path.glob("words/*/*"))) == 2


def write_until_disk_full(file, entry_id, arrays):
    file.write(b"partial")
    raise OSError(errno.ENOSPC, "")


@pytest.mark.parametrize(
    ("patch_target", "replacement", "expected_message"),
    [
        ("seldet.runtime.cache.store.write_arrays", write_until_disk_full, "No space left"),
        ("shutil.disk_usage", lambda path: SimpleNamespace(free=10**8, total=10**11), "nearly full"),
    ],
)
def test_full_disk_warns_once_and_returns_results(
    tmp_path, monkeypatch, caplog, patch_target, replacement, expected_message
):
    monkeypatch.setattr(patch_target, replacement)
    entries = [Cache(tmp_path).get_or_compute("words", key, lambda: {"value": 1}) for key in "ab"]
    assert entries == [{"value": 1}] * 2
    assert len(caplog.messages) == 1 and expected_message in caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_failed_replace_keeps_existing_entry_without_warning(tmp_path, monkeypatch, caplog):
    def raise_permission_error(path, target):  # as on Windows, if a reader has the file open
        raise PermissionError(errno.EACCES, "")

    Cache(tmp_path).store("words", 1, {"value": 1})
    monkeypatch.setattr(Path, "replace", raise_permission_error)
    Cache(tmp_path).store("words", 1, {"value": 1})
    assert Cache(tmp_path).load("words", 1) == {"value": 1} and not caplog.messages
