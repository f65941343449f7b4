import json
from pathlib import Path

import pytest

from osr_bench.cli.main import main
from osr_bench.storage.json_files import LaterFormatError
from osr_bench.storage.store import KEY_VERSION, MANIFEST_FILE, Store
from osr_bench.utils.hashing import compute_digest

KEY_FIELDS = {"module": ["eos", {}]}
FORMAT1_KEY = compute_digest([KEY_VERSION, {"module": ["osr_bench.training.EOS", {}]}])


def write_weights(output_directory):
    (output_directory / "weights").write_text("trained")
    return {}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def test_entry_of_a_later_format_is_not_rebuilt(store, capsys):
    manifest = store.get_or_build_entry("networks", KEY_FIELDS, write_weights).path / MANIFEST_FILE
    manifest.write_text(content := json.dumps({"format": 99}))
    with pytest.raises(LaterFormatError, match="has format 99"):
        store.get_or_build_entry("networks", KEY_FIELDS, write_weights)
    assert manifest.read_text() == content
    assert list(store.list_entries("networks")) == []
    main(["cache", "list", "networks", "--dir", str(store.root)])
    assert "later release" in capsys.readouterr().out


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}', '{"format": 2}', '{"format": "2"}'])
def test_entry_with_a_corrupt_manifest_is_rebuilt(store, content):
    entry = store.get_or_build_entry("networks", KEY_FIELDS, write_weights)
    (entry.path / MANIFEST_FILE).write_text(content)
    assert store.find_entry("networks", KEY_FIELDS) is None
    store.get_or_build_entry("networks", KEY_FIELDS, write_weights)
    assert store.find_entry("networks", KEY_FIELDS) == entry


def test_format1_entry_is_found_during_a_concurrent_commit(store, monkeypatch):
    path = store.root / "networks" / FORMAT1_KEY
    (partial_directory := path.with_suffix(".partial")).mkdir(parents=True)

    def commit_after_first_check(checked, exists=Path.exists):
        result = exists(checked)
        if checked.stem == FORMAT1_KEY and exists(partial_directory):
            partial_directory.rename(path)
        return result

    monkeypatch.setattr(Path, "exists", commit_after_first_check)
    assert store.get_path("networks", KEY_FIELDS) == path


def test_format1_entry_does_not_shadow_a_current_one(store):
    entry = store.get_or_build_entry("networks", KEY_FIELDS, write_weights)
    entry.path.with_name(f"{FORMAT1_KEY}.partial").mkdir()
    assert store.find_entry("networks", KEY_FIELDS) == entry
