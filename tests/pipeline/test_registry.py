import pytest
import yaml
from harness import read_result

from osr_bench.config.directory import CONFIG_DIR
from osr_bench.config.registry import COMPONENTS, resolve_component
from osr_bench.errors import InputError


@pytest.mark.parametrize("component", COMPONENTS, ids=lambda component: f"{component.kind}-{component.name}")
def test_name_and_import_path_resolve_to_one_component(component):
    target = component.load()
    for spelling in (component.name, component.import_path, f"{target.__module__}.{target.__name__}"):
        assert resolve_component(component.kind, spelling) is component


def test_shipped_configs_name_only_built_in_components():
    for file in CONFIG_DIR.rglob("*.yaml"):
        content = yaml.safe_load(file.read_bytes())
        section = content["protocol"] if file.parent.name == "protocol" else content
        for kind in {"module", "scorer", "backbone", "loader"} & section.keys():
            assert "${" in section[kind] or resolve_component(kind, section[kind]).is_built_in, file


def test_unknown_name_lists_the_built_in_ones():
    with pytest.raises(InputError, match=r"Cannot import resnett.*resnet, wide_resnet"):
        resolve_component("backbone", "resnett").load()


def test_import_paths_give_the_settings_and_keys_of_the_names(workspace):
    paths = "approach.module=osr_bench.training.EOS", "approach.scorer=osr_bench.posthoc.MaxSoftmax"
    by_name, by_path = workspace.run("approach=eos"), workspace.run("approach=eos", *paths)
    assert read_result(by_path)["settings"] == read_result(by_name)["settings"]
    assert len(workspace.list_entries("networks")) == len(workspace.list_entries("scores")) == 1
