import gc
import io
import os
import pickle
from functools import cache
from pathlib import Path

import pytest
import torch
from harness import Workspace
from hypothesis import settings
from omegaconf import OmegaConf

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection visits the objects of every imported library.
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def cache_parsed_configs():
    """Hydra parses the same YAML files for every job, which is a third of a composition's time."""
    load_file = OmegaConf.load

    @cache
    def parse_text(text):
        return pickle.dumps(load_file(io.StringIO(text)))

    def load_cached(file):
        return pickle.loads(parse_text(file.read())) if isinstance(file, io.TextIOBase) else load_file(file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OmegaConf, "load", load_cached)
        yield


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "IMAGENET_ROOT"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))  # Away from the user's W&B login.
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture(scope="session")
def real_data():
    if "OSR_BENCH_DATA" not in os.environ:
        pytest.skip("set OSR_BENCH_DATA to the directory of real test data")
    return Path(os.environ["OSR_BENCH_DATA"])
