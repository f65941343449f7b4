"""The commands that wrote the format-1 archive. Paths are relative to the unpacked archive."""

from pathlib import Path

from osr_bench.cli.main import main

DIRECTORY = Path(__file__).parent
ARCHIVE = DIRECTORY / "format1.tar.xz"

COMMON = ["logger=csv", "trainer.accelerator=cpu", "trainer.precision=32", "trainer.max_epochs=4"]
ROLES = ["protocol.negative=[class3]", "protocol.unknown=[class4]", "data.batch_size=16"]
PHOTOS = ["protocol=folder", "data.root=photos", "data.image_size=8", *ROLES]
PLUGIN = [*PHOTOS, "model=plugin", "optimizer.lr=0.01"]
PROSER = ["approach=proser", "proser.epochs=4", "proser.batch_size=16", "proser.lr=0.01"]
TIMM = ["model=timm", "model.architecture=test_efficientnet", "model.weights=frozen", "model.feature_dim=8"]
GRU = ["model.embedding_dim=4", "model.width=8", "model.layers=1", "model.feature_dim=8"]
# The changelog's upgrade steps for defaults that have changed since.
OPENMAX_UPGRADE = ["openmax.distance_multiplier=2"]
DISTANCE_UPGRADE = [
    "distance.scale=1",
    "distance.mean_rms=null",
    "bcr.scale=1",
    "bcr.mean_rms=null",
    "bcr.weight=5",
]

JOBS = {
    "softmax": PLUGIN,
    **{
        name: [*PLUGIN, f"approach={name}", *DISTANCE_UPGRADE]
        for name in ("eos", "objectosphere", "oe", "energy", "garbage", "distance", "bcr", "arpl", "costarr")
    },
    "proser": [*PLUGIN, *PROSER],
    "evm": [*PLUGIN, "approach=evm", "evm.tail_size=10"],
    "openmax": [*PLUGIN, "approach=openmax", "openmax.tail_size=5", "openmax.alpha=2", *OPENMAX_UPGRADE],
    "ood": [*PLUGIN, "approach=ood", "ood.detector=KNN"],
    "third_party": [*PLUGIN, "approach=nearest_mean", "base=scaled_logits"],
    "third_party_loss": [*PLUGIN, "approach=scaled_logits"],
    "wideresnet": [*PHOTOS, "model=wideresnet", "model.depth=10", "model.widen=1", "optimizer=sgd"],
    "frozen_timm": [*PHOTOS, *TIMM],
    "text": ["protocol=text", "data.root=texts.csv", *ROLES, *GRU],
    "features": ["protocol=features", "data.root=features.npz", "approach=evm", "evm.tail_size=10"],
}
# Each was interrupted after its second epoch, and left a checkpoint in a `.partial` store entry.
INTERRUPTED_JOBS = {"adam": [*PLUGIN, "seed=1"], "proser": [*PLUGIN, *PROSER, "proser.num_dummies=2"]}


def get_queries(name):
    texts = ["word0 word1 word0", "word2 word3", "never seen"]
    return {"text": texts, "features": "features.npz"}.get(name, "photos/val")


def run_job(overrides, output_directory, store="store"):
    paths = [f"cache_dir={store}", f"hydra.run.dir={output_directory}"]
    main([*overrides, *COMMON, *paths, "--config-dir", str(DIRECTORY / "conf")])
    return Path(output_directory)
