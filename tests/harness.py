"""Run the command line as a user would, on a network small enough for tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn

from osr_bench.cli.main import main
from osr_bench.config.directory import PACKAGE
from osr_bench.config.job import Job
from osr_bench.models.network import Backbone
from osr_bench.pipeline.dataset import load_protocol

TESTS = Path(__file__).parent
SMALL = [
    "model=tiny",
    "data.image_size=8",
    "trainer.max_epochs=2",
    "proser.epochs=2",
    "adb.epochs=2",
    "logger=csv",
]


def tiny_backbone():
    early = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
    return Backbone(early, nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten()), 128)


def pretrained_backbone(pretrained=False):
    backbone = tiny_backbone()
    if pretrained:
        backbone.early[1].running_var.fill_(0.5)
        nn.init.constant_(backbone.early[1].weight, 3)
    return backbone


class Workspace:
    """A directory with its own store. Each command writes to a fresh output directory."""

    def __init__(self, root):
        self.root, self.store, self.commands = root, root / "store", 0

    def build_arguments(self, *overrides):
        """Return the whole command line, and the directory that it will write."""
        self.commands += 1
        out = self.root / f"out{self.commands}"
        defaults = [*SMALL, f"cache_dir={self.store}", f"hydra.run.dir={out}", f"hydra.sweep.dir={out}"]
        given = {override.partition("=")[0] for override in overrides}
        rest = [default for default in defaults if default.partition("=")[0] not in given]
        return [*overrides, *rest, "--config-dir", str(TESTS / "conf")], out

    def run(self, *overrides):
        """Run in this process, and return the output directory."""
        arguments, out = self.build_arguments(*overrides)
        main(arguments)
        return out

    def start(self, *overrides, env=(), **options):
        """Start a real process, and return it with its output directory."""
        arguments, out = self.build_arguments(*overrides)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        environment = (
            os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), str(PACKAGE.parent)])} | dict(env)
        )
        command = [sys.executable, "-m", "osr_bench", *arguments]
        return subprocess.Popen(command, cwd=self.root, env=environment, **options), out

    def list_entries(self, kind):
        return sorted(manifest.parent for manifest in (self.store / kind).glob("*/manifest.json"))


def read_result(directory):
    return json.loads((directory / "result.json").read_text())


def read_history(directory):
    return json.loads((directory / "history.json").read_text())["epochs"]


def read_scores(directory):
    with np.load(directory / "scores.npz") as file:
        return {name: array.tolist() for name, array in file.items()}


def write_imagenet(root, wnids, train=10, val=3):
    """Class directories of noise, with a color for each class."""
    rng = np.random.default_rng(0)
    for wnid in wnids:
        color = rng.integers(200, size=3)
        for split, count in [("train", train), ("val", val)]:
            (root / split / wnid).mkdir(parents=True)
            for number in range(count):
                pixels = (color + rng.integers(55, size=(12, 16, 3))).astype(np.uint8)
                Image.fromarray(pixels).save(root / split / wnid / f"{wnid}_{number}.JPEG")
    return root


def load_test_inputs(directory):
    """Return the job's test images as PIL images, or its test texts, in the order of its scores."""
    config = Job(read_result(directory)["config"]).config
    inputs = load_protocol(config.protocol).splits["test"].inputs
    if config.protocol.inputs == "text":
        return list(inputs.originals)
    return [Image.open(inputs.root / path).convert("RGB") for path in inputs.paths]


def read_test_features(directory):
    with np.load(directory / "features.npz") as file:
        return file["features"]
