"""One LightningModule for each way of training a network."""

from osr_bench.training.methods.adb import ADB
from osr_bench.training.methods.arpl import ARPL
from osr_bench.training.methods.bcr import BCR
from osr_bench.training.methods.distance import DistanceClassifier
from osr_bench.training.methods.energy_margin import EnergyMargin
from osr_bench.training.methods.eos import EOS
from osr_bench.training.methods.garbage import Garbage
from osr_bench.training.methods.logitnorm import LogitNorm
from osr_bench.training.methods.objectosphere import Objectosphere
from osr_bench.training.methods.outlier_exposure import OutlierExposure
from osr_bench.training.methods.proser import PROSER
from osr_bench.training.methods.softmax import Softmax
from osr_bench.training.module import OpenSetModule

__all__ = [
    "ADB",
    "ARPL",
    "BCR",
    "EOS",
    "PROSER",
    "DistanceClassifier",
    "EnergyMargin",
    "Garbage",
    "LogitNorm",
    "Objectosphere",
    "OpenSetModule",
    "OutlierExposure",
    "Softmax",
]
