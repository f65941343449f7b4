"""The packaged class splits and image lists of the standard benchmarks; tables/README.md credits them."""

from dataclasses import dataclass

from osr_bench.labels import UNKNOWN
from osr_bench.protocols.catalog import read_packaged_table
from osr_bench.protocols.protocol import OpenSetClass

# SSB's paper reports its medium and hard classes together.
_SOURCE_BY_ROLE = {"unknown": "", "easy": "easy", "medium": "hard", "hard": "hard"}


@dataclass(frozen=True)
class ImageList:
    """One of OpenOOD's image lists.

    Attributes:
        role: `train`, `val` or `test` for the known classes, and `ood_val`, `near` or `far` for others.
        source: The data set of the images.
        image_count: The number of lines in the published list.
        path: The list's path, relative to OpenOOD's data directory.
        image_directory: The directory there to which the list's paths are relative.
    """

    role: str
    source: str
    image_count: int
    path: str
    image_directory: str


def read_benchmark_classes(protocol: str, dataset: str, split: int = 0) -> list[OpenSetClass]:
    """Return the known classes in the published label order, and then the unknown classes."""
    names = read_class_names("imagenet" if "imagenet" in dataset else dataset)
    classes = []
    for row in read_packaged_table("benchmark_splits"):
        if (row["protocol"], row["dataset"], int(row["split"])) == (protocol, dataset, split):
            for index, class_id in enumerate(row["class_ids"].split()):
                label, source = (
                    (index, "") if row["role"] == "known" else (UNKNOWN, _SOURCE_BY_ROLE[row["role"]])
                )
                classes.append(OpenSetClass(class_id, names.get(class_id, class_id), label, source))
    return classes


def read_class_names(dataset: str) -> dict[str, str]:
    """Return the names by class id. The ids of MNIST, SVHN and CIFAR are their names, and have no rows."""
    rows = read_packaged_table("benchmark_class_names")
    return {row["class_id"]: row["name"] for row in rows if row["dataset"] == dataset}


def read_openood_lists(dataset: str) -> list[ImageList]:
    """Return the image lists of one of OpenOOD's benchmarks, with the training list first."""
    return [
        ImageList(
            row["role"], row["source"], int(row["image_count"]), row["image_list"], row["image_directory"]
        )
        for row in read_packaged_table("openood_lists")
        if row["dataset"] == dataset
    ]
