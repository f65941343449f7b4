import pickle

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from osr_bench.config.directory import CONFIG_DIR
from osr_bench.launch.config_loader import SweepConfigLoader


@pytest.mark.parametrize(
    ("sweep", "composition_count"),
    [
        (["approach=evm evm.tail_size=10 seed=0", "approach=evm evm.tail_size=75 seed=1"], 1),
        (["approach=evm evm.distance_multiplier=0.5", "approach=evm evm.distance_multiplier=1"], 1),
        (["+trainer.benchmark=true", "+trainer.benchmark=false"], 1),
        (["protocol='1' seed=0", "protocol='2' seed=0", "protocol='1' seed=1"], 2),
        (["data.workers=null", "data.workers=2", "data.workers=3"], 2),
        (["evm.tail_size=5 evm={tail_size:9}", "evm.tail_size=6 evm={tail_size:9}"], 2),
        (["seed=5 ~seed", "seed=6 ~seed"], 2),
    ],
)
def test_copied_configs_equal_those_that_hydra_composes(monkeypatch, sweep, composition_count):
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        master = compose("config", ["hydra.sweep.subdir=name"], return_hydra_config=True)
        hydra_loader = GlobalHydra.instance().config_loader()
        expected = [hydra_loader.load_sweep_config(master, job.split()) for job in sweep]
        loader, calls = pickle.loads(pickle.dumps(SweepConfigLoader(hydra_loader))), []
        load = loader.loader.load_sweep_config
        monkeypatch.setattr(loader.loader, "load_sweep_config", lambda *args: calls.append(1) or load(*args))
        actual = [loader.load_sweep_config(master, job.split()) for job in sweep]
    assert list(map(OmegaConf.to_yaml, actual)) == list(map(OmegaConf.to_yaml, expected))
    assert len(calls) == composition_count
