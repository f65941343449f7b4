"""Each benchmark's data sets, metric conventions and published configurations."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from osr_bench.report.benchmarks.figures import Measure
from osr_bench.report.tables.table import Column


@dataclass(frozen=True)
class Layout:
    """The columns that one table has for each data set."""

    suffix: str
    subject: str
    convention: str
    columns: Mapping[str, tuple[str, str]]  # The section and the metric, by heading.


@dataclass(frozen=True)
class Benchmark:
    protocol: str
    title: str
    datasets: Mapping[str, str]  # The headings, by `protocol.dataset`.
    layouts: tuple[Layout, ...]  # The first is the main table.
    methods: Mapping[str, tuple[str, ...]]  # The published names, by approach.
    overrides: str  # They compose the published configuration.
    overrides_by_approach: Mapping[str, str] = field(default_factory=dict)
    caveat: str = ""
    pretraining_keys: tuple[str, ...] = ()  # `overrides` lack the published values, which `caveat` names.
    split_count: int = 0
    ratios: tuple[float | None, ...] = (None,)
    allows_split_subset: bool = False

    def get_columns(self, layout: Layout) -> dict[Measure, Column]:
        return {
            Measure(dataset, ratio, *source): Column(f"{ratio:.0%}" if ratio else heading, label)
            for dataset, label in self.datasets.items()
            for ratio in self.ratios
            for heading, source in layout.columns.items()
        }


def _list_subsets(prefix: str, names: tuple[str, ...], metric: str) -> dict[str, tuple[str, str]]:
    return {name.capitalize(): (f"{prefix}/{name}", metric) for name in names}


ACCURACY = {"Acc.": ("test", "accuracy")}
OSCR = "OSCR is the area under the OSCR curve (AUOSCR), which some papers call OpenAUC."
VAZE_METHODS = {"softmax": ("MSP",), "msp": ("MSP",), "maxlogit": ("MLS",)}
# From open_intent_detection/configs/OpenMax.py of TEXTOIR.
TEXTOIR_OPENMAX = (
    "recipe=textoir model.last_layer.activation=tanh trainer.early_stop_epochs=15 openmax.alpha=10 "
    "threshold.probability=0.5"
)

STANDARD = Benchmark(
    "standard",
    "Standard benchmarks",
    {
        "mnist": "MNIST",
        "svhn": "SVHN",
        "cifar10": "CIFAR-10",
        "cifar_plus_10": "CIFAR+10",
        "cifar_plus_50": "CIFAR+50",
        "tiny_imagenet": "TinyImageNet",
    },
    (
        Layout("", "AUROC", "AUROC separates known from unknown test samples.", {"AUROC": ("test", "auroc")}),
        Layout("_oscr", "OSCR", OSCR, {"OSCR": ("test", "auoscr")}),
    ),
    VAZE_METHODS | {"maxlogit": ("MLS", "CE+"), "arpl": ("ARPL",)},
    "model=vgg32 recipe=vaze",
    dict.fromkeys(("softmax", "msp", "arpl"), "model=vgg32 recipe=arpl"),
    "Figures from other class splits, such as Neal et al.'s, are omitted.",
    split_count=5,
)
SSB = Benchmark(
    "ssb",
    "Semantic Shift Benchmark",
    {"cub": "CUB", "cars": "Cars", "aircraft": "Aircraft", "imagenet": "ImageNet"},
    (
        Layout(
            "",
            "accuracy and AUROC",
            "Acc. is the closed-set accuracy. Easy and Hard are AUROC, and Hard includes the medium classes.",
            ACCURACY | _list_subsets("test_by_source", ("easy", "hard"), "auroc"),
        ),
        Layout(
            "_oscr",
            "OSCR",
            f"{OSCR} Hard includes the medium classes.",
            _list_subsets("test_by_source", ("easy", "hard"), "auoscr"),
        ),
    ),
    VAZE_METHODS | {"arpl": ("ARPL+",)},
    "recipe=vaze",
    caveat="On CUB, Cars and Aircraft, Vaze et al. pretrain on Places and SpHOR on ImageNet, which is not "
    "comparable. The published MSP and MLS are from different networks. On ImageNet, the published Hard has "
    "1,000 classes and this protocol's has 980.",
    pretraining_keys=("model.weights", "model.checkpoint"),
)
OPENOOD = Benchmark(
    "openood",
    "OpenOOD v1.5",
    {
        "cifar10": "CIFAR-10",
        "cifar100": "CIFAR-100",
        "imagenet200": "ImageNet-200",
        "imagenet1k": "ImageNet-1k",
    },
    (
        Layout(
            "",
            "AUROC and accuracy",
            "Near and Far are the mean AUROC over their data sets. Acc. is the closed-set accuracy.",
            _list_subsets("test_by_group", ("near", "far"), "auroc") | ACCURACY,
        ),
        Layout(
            "_fpr95",
            "FPR95",
            "FPR95 is OpenOOD's (fnr_at_95_tnr): the share of knowns that are rejected when 95% of unknowns "
            "are, averaged over the data sets. Lower is better.",
            _list_subsets("test_by_group", ("near", "far"), "fnr_at_95_tnr"),
        ),
    ),
    VAZE_METHODS
    | {
        "openmax": ("OpenMax",),
        "energy_score": ("EBO",),
        "knn": ("KNN",),
        "vim": ("VIM",),
        "react": ("ReAct",),
        "ash": ("ASH",),
        "scale": ("SCALE",),
        "gen": ("GEN",),
        "fdbd": ("fDBD",),
        "nci": ("NCI",),
        "mahalanobis": ("MDS",),
        "relative_mahalanobis": ("RMDS",),
        "mahalanobis_plus_plus": ("MDS++",),
        "logitnorm": ("LogitNorm",),
        "arpl": ("ARPL",),
        "oe": ("OE",),
    },
    "recipe=openood",
    caveat="Published figures use ResNet-18, or ResNet-50 on ImageNet-1k. Their ASH is ASH-B, and OE trains "
    "on outliers. OpenOOD selects a detector's settings from a grid, as sweep=APPROACH does.",
)
INTENT = Benchmark(
    "intent",
    "Open intent detection",
    {"banking": "BANKING", "oos": "OOS", "stackoverflow": "StackOverflow"},
    (
        Layout(
            "",
            "macro F1 by share of known intents",
            "Macro F1 is TEXTOIR's: the mean over the K known classes and the unknown class.",
            {"": ("test", "macro_f1")},
        ),
        Layout(
            "_accuracy",
            "accuracy by share of known intents",
            "Accuracy is TEXTOIR's (oosa): over the K known classes and the unknown class.",
            {"": ("test", "oosa")},
        ),
    ),
    {"softmax": ("MSP",), "msp": ("MSP",), "adb": ("ADB",), "openmax": ("OpenMax",), "arpl": ("ARPL",)},
    "recipe=adb",
    dict.fromkeys(("softmax", "msp"), "recipe=textoir_msp") | {"openmax": TEXTOIR_OPENMAX},
    "Published figures are means over all ten splits. No recipe reproduces TEXTOIR's ARPL.",
    split_count=10,
    ratios=(0.25, 0.5, 0.75),
    allows_split_subset=True,
)
BENCHMARKS = {benchmark.protocol: benchmark for benchmark in (STANDARD, SSB, OPENOOD, INTENT)}
