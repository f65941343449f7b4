"""The examples in the source's docstrings."""

import doctest
import importlib

import pytest

from osr_bench.config.directory import PACKAGE

MODULES = [
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in file.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_give_their_documented_output(name, workspace, monkeypatch):
    monkeypatch.setenv("OSR_BENCH_CACHE", str(workspace.store))
    assert (
        doctest.testmod(importlib.import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE).failed == 0
    )
