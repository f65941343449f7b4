import json
import tarfile

import pytest
from format1.cases import ARCHIVE

from osr_bench.config.registry import resolve_component
from osr_bench.errors import InputError
from osr_bench.storage.job_directory import JobDirectory
from osr_bench.storage.json_files import LaterFormatError, read_json, write_json
from osr_bench.storage.migrations import get_format, get_format1_key_fields, migrate_content, migrate_weights

FORMAT1_NAMES = {
    "module": "softmax eos proser bcr distance objectosphere oe energy garbage arpl",
    "scorer": "openmax evm maxlogit energy_score entropy postmax ghost costarr ood msp "
    "probability_times_magnitude",
    "backbone": "resnet wide_resnet gru timm",
}
FORMAT1_LOADERS = ["imagenet", "custom", "folder", "text", "features", "small", "letter", "digits"]


def migrate_key_fields(key_fields):
    return migrate_content("manifest.json", {"format": 1, "recipe": key_fields})["recipe"]


@pytest.fixture(scope="module")
def format1_result():
    with tarfile.open(ARCHIVE) as archive:
        return archive.extractfile("./jobs/evm/result.json").read()


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, names in FORMAT1_NAMES.items() for name in names.split()]
)
def test_component_name_round_trips(kind, name):
    key_fields = {kind: [name, {"setting": name}]}
    format1_fields = get_format1_key_fields(key_fields)
    path, settings = format1_fields[kind]
    assert path.startswith("osr_bench.")
    assert settings == {"setting": name}
    assert migrate_key_fields(format1_fields) == key_fields
    assert resolve_component(kind, name).is_built_in
    if kind != "backbone":  # Losses and scorers are still exported at these paths.
        assert resolve_component(kind, path).name == name


@pytest.mark.parametrize("module", FORMAT1_LOADERS)
def test_loader_path_migrates_to_a_built_in_name(module):
    config = {"protocol": {"loader": f"osr_bench.protocols.{module}:load"}}
    migrated = migrate_content("result.json", {"format": 1, "settings": {}, "config": config})
    name = migrated["config"]["protocol"]["loader"]
    assert name == module.replace("custom", "wordnet")
    assert resolve_component("loader", name).is_built_in


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("osr_bench.training:EOS", "eos"),
        ("osr_bench.training.background:EOS", "eos"),
        ("my_package.training.EOS", "my_package.training.EOS"),
    ],
)
def test_only_built_in_paths_migrate(path, expected):
    assert migrate_key_fields({"module": [path, {}]}) == {"module": [expected, {}]}


def test_proser_weights_move_into_the_head_once():
    weights = {"network.late.bias": 0, "network.head.bias": 1, "dummies.bias": 2, "bias": 3}
    expected = {
        "network.late.bias": 0,
        "network.head.base.bias": 1,
        "network.head.dummies.bias": 2,
        "network.head.dummy_bias": 3,
    }
    assert migrate_weights(weights, expected) == migrate_weights(expected, expected) == expected
    assert migrate_weights(weights, weights) == weights  # A third-party module may have its own `bias`.


@pytest.mark.parametrize("name", ["result.json", "origin.json", "export.json", "manifest.json", "job.json"])
def test_later_format_is_rejected(tmp_path, name):
    write_json(tmp_path / name, {"key": 1})
    assert read_json(tmp_path / name) == {"key": 1}
    current = get_format(name)
    (tmp_path / name).write_text(json.dumps({"format": current + 1}))
    with pytest.raises(LaterFormatError, match=f"{name} has format {current + 1}.*format {current}. Upgrade"):
        read_json(tmp_path / name)


@pytest.mark.parametrize("key", ["val", "settings", "classes", "data_fingerprint", "format"])
def test_corrupt_result_names_its_missing_key(tmp_path, format1_result, key):
    content = json.loads(format1_result)
    del content[key]
    (tmp_path / "result.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"result\.json is corrupt: .*{key}"):
        JobDirectory(tmp_path).read_result()


def test_corrupt_result_names_its_invalid_key(tmp_path, format1_result):
    content = json.loads(format1_result)
    content["test"]["auroc"] = "high"
    (tmp_path / "result.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"result\.json is corrupt: test\.auroc"):
        JobDirectory(tmp_path).read_result()
