import os

import numpy as np
import pytest
from seldet.runtime.cache import eviction
from seldet.runtime.cache.eviction import evict_entries, list_entries
from seldet.runtime.cache.store import Cache
from seldet.runtime.parallel.workers import Workers

INCOMPRESSIBLE_ENTRY = {"words": np.random.default_rng(0).integers(0, 256, 10_000, np.uint8)}


def create_populated_cache(directory):
    """Store 10 kB entries under the keys 0 to 4, of which 0 is the least recently used."""
    cache = Cache(directory)
    for key in range(5):
        cache.store("words", key, INCOMPRESSIBLE_ENTRY)
        os.utime(cache.get_path("words", key), (key, key))
    return cache


def list_stored_keys(cache):
    return [key for key in range(9) if cache.get_path("words", key).exists()]


def test_run_evicts_least_recently_used_entries_on_exit(tmp_path, monkeypatch):
    cache = create_populated_cache(tmp_path)
    monkeypatch.setenv("SELDET_CACHE_GB", "0.000035")
    with Workers(cache=cache):
        cache.load("words", 0)
        cache.store("words", 5, INCOMPRESSIBLE_ENTRY)
    assert list_stored_keys(cache) == [0, 4, 5]
    monkeypatch.setattr(eviction, "list_entries", pytest.fail)
    with Workers(cache=cache):  # a read-only run does not list the entries
        cache.load("words", 0)


def test_eviction_keeps_pinned_entries_and_user_files(files):
    cache = create_populated_cache(files.root)
    user_paths = [
        files.write_file(relative_path, "user data")
        for relative_path in (f"words/ab/{'ab' * 19}cd.h5", "words/a.seldet", ".seldet-demo")
    ]
    with Workers(cache=cache):
        cache.load("words", 1)
        evict_entries(cache.directory, 0)
        assert list_stored_keys(cache) == [1]
    evict_entries(cache.directory, 0)
    assert not list_entries(cache.directory) and all(path.exists() for path in user_paths)
