from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seldet import SeldetError
from seldet.runtime.files import atomic_write, check_writable, escape_file_name


def test_interrupted_atomic_write_keeps_original_file(files):
    output_path = files.write_file("model.h5", "original")
    with pytest.raises(KeyboardInterrupt), atomic_write(output_path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [path.read_text() for path in files.root.iterdir()] == ["original"]


def test_check_writable_rejects_invalid_paths_and_creates_no_files(files):
    file_path = files.write_file("file", "")
    check_writable(files.root / "new" / "model.h5")
    assert list(files.root.iterdir()) == [file_path]
    for path, is_directory, expected_message in [
        (files.root, False, "is a directory"),
        (file_path / "x", False, "not a directory"),
        (file_path, True, "not a directory"),
    ]:
        with pytest.raises(SeldetError, match=expected_message):
            check_writable(path, is_directory)


@given(st.text("./\\%2F:\0 я", min_size=1))
def test_escape_file_name_is_portable_and_reversible(text):
    escaped_name = escape_file_name(text)
    assert (
        not set(escaped_name) & set("/\\:\0")
        and not escaped_name.startswith(".")
        and unquote(escaped_name) == text
    )
