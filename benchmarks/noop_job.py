"""A Hydra job that composes osr_bench's config, opens and closes the same logger, and does nothing else."""

import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from osr_bench.config.overrides import normalize_overrides


@hydra.main(str(Path(__file__).parents[1] / "conf"), "config", version_base="1.3")
def main(config: DictConfig) -> None:
    directory = Path(HydraConfig.get().runtime.output_dir)
    if config.logger.name == "csv":
        (directory / "metrics.csv").write_text("value\n0\n")
        return
    import wandb

    with wandb.init(dir=directory, mode="offline", settings=wandb.Settings(silent=True)) as run:
        run.log({"value": 0})


if __name__ == "__main__":
    sys.argv[2:] = ["hydra/sweeper=basic", *normalize_overrides(sys.argv[2:])]  # After `-m`.
    main()
