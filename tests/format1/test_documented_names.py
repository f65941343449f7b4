"""The names that the released manual documents. Removing one needs an upgrade step in the changelog."""

import dataclasses
import inspect
import json
import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml
from format1.cases import DIRECTORY
from omegaconf import OmegaConf

from osr_bench.cli.main import main

ROOT = Path(__file__).parents[2]
DOCUMENTED = yaml.safe_load((DIRECTORY / "documented_names.yaml").read_text())


@pytest.mark.parametrize(("command", "flags"), DOCUMENTED["commands"].items())
def test_command_accepts_its_flags(command, flags, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main([*command.split(), "--help"])
    assert not exit_info.value.code
    assert set(flags.split()) <= set(re.findall(r"--?[\w-]+", capsys.readouterr().out))


@pytest.mark.parametrize(("owner", "names"), DOCUMENTED["attributes"].items())
def test_python_names_resolve(owner, names):
    assert [name for name in names.split() if not hasattr(resolve_name(owner), name)] == []


@pytest.mark.parametrize(("target", "names"), DOCUMENTED["parameters"].items())
def test_callable_keeps_its_parameters_in_order(target, names):
    parameters = [name for name in inspect.signature(resolve_name(target)).parameters if name != "self"]
    assert [name for name in parameters if name in names.split()] == names.split()


def test_scorer_is_a_dataclass():
    assert dataclasses.is_dataclass(resolve_name("osr_bench.posthoc:Scorer"))


@pytest.mark.parametrize(("group", "choices"), DOCUMENTED["groups"].items())
def test_config_group_keeps_its_choices(group, choices):
    assert set(choices.split()) <= {file.stem for file in (ROOT / "conf" / group).glob("*.yaml")}


@pytest.mark.parametrize(("overrides", "keys"), DOCUMENTED["config_keys"].items())
def test_config_keeps_its_keys(overrides, keys, capsys):
    main([*overrides.split(), "--cfg", "job"])
    config = OmegaConf.to_container(OmegaConf.create(capsys.readouterr().out))
    for section, names in keys.items():
        assert set(names.split()) <= (config[section] if section else config).keys(), section


def test_trainer_arguments_are_accepted(workspace):
    arguments = DOCUMENTED["trainer_arguments"]
    job = workspace.run(*(f"trainer.{name}={json.dumps(value)}" for name, value in arguments.items()))
    assert yaml.safe_load((job / "config.yaml").read_text())["trainer"].items() >= arguments.items()


def test_make_targets_their_flags_and_extras_exist():
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(DOCUMENTED["make_targets"].split()) <= set(targets)
    for script, flags in DOCUMENTED["script_flags"].items():
        assert set(flags.split()) <= set(re.findall(r'"(--\w+)"', (ROOT / script).read_text()))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(DOCUMENTED["extras"].split()) <= extras.keys()


def test_environment_variables_are_read():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("conf/**/*.yaml"), ROOT / "tests" / "conftest.py"]
    words = {word for file in files for word in re.findall(r"[A-Z_]{4,}", file.read_text())}
    assert set(DOCUMENTED["environment"].split()) <= words
