import os

import pytest

from osr_bench.utils.atomic_io import create_atomically, open_atomic_file


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def test_file_is_flushed_and_synced_before_it_replaces_the_old_one(file, monkeypatch):
    states = []

    def record_state(descriptor):
        states.append((os.fstat(descriptor).st_size, file.read_bytes()))

    monkeypatch.setattr(os, "fsync", record_state)
    with open_atomic_file(file, "w", encoding="utf-8") as stream:
        stream.write("é")
    assert states == [(2, b"old")]
    assert file.read_text(encoding="utf-8") == "é"
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_failed_write_keeps_the_old_file(file, error):
    with pytest.raises(error), open_atomic_file(file) as stream:
        stream.write(b"new")
        raise error
    assert file.read_bytes() == b"old"
    assert list(file.parent.iterdir()) == [file]


def test_directory_replaces_only_an_empty_one(tmp_path):
    def create_directory(file_name):
        with create_atomically(directory) as temporary_path:
            temporary_path.mkdir()
            (temporary_path / file_name).touch()

    (directory := tmp_path / "directory").mkdir()
    create_directory("first")
    with pytest.raises(OSError):
        create_directory("second")
    assert sorted(tmp_path.rglob("*")) == [directory, directory / "first"]
