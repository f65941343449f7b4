"""Everything that a prediction needs, and its export directory (docs/formats.md)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import torch
from safetensors.torch import load
from torch import Tensor

from osr_bench.config.hyperparameters import Count, StrictModel
from osr_bench.config.job import ComponentSpec, NetworkSpec
from osr_bench.config.registry import resolve_component
from osr_bench.data.decoding import checksum
from osr_bench.data.preprocessing import ImagePreprocessor, SubwordPreprocessor, TextPreprocessor
from osr_bench.errors import InputError, format_list
from osr_bench.posthoc import Head, Scorer
from osr_bench.storage.json_files import read_json, write_json
from osr_bench.utils.atomic_io import create_atomically, open_atomic_file
from osr_bench.utils.tensors import serialize_tensors

MANIFEST_FILE = "export.json"
PARTS = ("network", "scorer", "training", "unknowns", "validation")

Tensors = dict[str, Tensor]


class NetworkDescription(NetworkSpec):
    own_outputs: bool  # Whether the scorer also gets the logits beyond the known classes.
    precision: Literal["32-true", "bf16-mixed", "16-mixed"]
    batch_size: Count


class OperatingPoint(StrictModel):
    """The criterion that sets a threshold, as the caller requested it."""

    fpr: float | None = None
    accept: float | None = None
    confidence: float | None = None


class Description(StrictModel):
    """The `classifier` of `export.json`."""

    protocol: str
    approach: str
    pretrained: bool | None
    partial: bool
    device: str
    classes: list[str]  # The known ones, in label order.
    scorer: ComponentSpec
    scorer_revision: int = 0
    network: NetworkDescription | None = None
    images: ImagePreprocessor | None = None
    texts: TextPreprocessor | SubwordPreprocessor | None = None
    feature_width: Count | None = None
    held_out_negatives: bool = False  # Whether training saw none of the validation negatives' classes.
    operating_point: OperatingPoint = OperatingPoint()

    @property
    def inputs(self) -> str:
        return "images" if self.images else "texts" if self.texts else "features"


@dataclass(frozen=True)
class ModelArtifact:
    """A classifier's description, and those of `PARTS` that its approach has."""

    description: Description
    parts: dict[str, Tensors]

    @classmethod
    def read_export(cls, directory: Path) -> Self:
        """Return the artifact in `directory`. Raises `InputError` if a file is missing or corrupt."""
        manifest = read_json(directory / MANIFEST_FILE)
        try:
            description = Description.check(manifest.get("classifier", {}))
        except InputError as error:
            raise InputError(f"{directory / MANIFEST_FILE} is corrupt. {error}") from None
        checksums, parts = manifest.get("checksums", {}), {}
        for part in {"validation", *checksums} & {*PARTS}:
            file = get_part_file(directory, part)
            content = file.read_bytes() if file.is_file() else b""
            if _format_checksum(content) != checksums.get(part):
                raise InputError(f"{file} is missing, or does not match its checksum. Copy it again.")
            parts[part] = load(content)
        return cls(description, parts)

    def check_export(self, directory: Path) -> None:
        """Raise `InputError` unless `directory` is new or empty, and no setting is a path."""
        check_directory_empty(directory)
        # A label of a transformers config may look like a path.
        definition: Any = {"network": {"backbone": {"arguments": {"definition"}}}}
        if paths := list(
            _find_paths(self.description.model_dump(include={"scorer", "network"}, exclude=definition))
        ):
            raise InputError(
                f"The settings contain {format_list(paths)}, so an export would depend on this machine. "
                "Remove the paths from the backbone's, module's and scorer's arguments."
            )

    def write_export(self, directory: Path, extra_files: Mapping[str, bytes]) -> None:
        """Create `directory` atomically, with the `extra_files` by name. Raises `InputError` on failure."""
        self.check_export(directory)
        try:
            with create_atomically(directory.resolve()) as temporary_directory:
                temporary_directory.mkdir(parents=True)
                checksums = {}
                for part, tensors in self.parts.items():
                    with open_atomic_file(get_part_file(temporary_directory, part)) as stream:
                        stream.write(content := serialize_tensors(tensors))
                    checksums[part] = _format_checksum(content)
                for name, content in extra_files.items():
                    with open_atomic_file(temporary_directory / name) as stream:
                        stream.write(content)
                    checksums[name] = _format_checksum(content)
                manifest = {"osr_bench": version("osr-bench"), "checksums": checksums}
                manifest["classifier"] = self.description.model_dump()
                write_json(temporary_directory / MANIFEST_FILE, manifest)
        except OSError as error:
            raise InputError(f"Cannot write {directory}: {error.strerror}.") from error

    def create_scorer(self, device: torch.device) -> Scorer:
        """Return the scorer, restored from its state if there is one, else fitted on the training outputs."""
        spec = self.description.scorer
        scorer: Scorer = resolve_component("scorer", spec.name).instantiate(spec.arguments)
        scorer.use_revision(self.description.scorer_revision)
        if not scorer.needs_training_set:
            return scorer
        if "scorer" in self.parts:
            return scorer.load_state(
                {name: tensor.to(device) for name, tensor in self.parts["scorer"].items()}
            )
        if "training" not in self.parts:
            raise InputError(f"{scorer} needs a fit, and the export contains none. Export the job again.")
        train = self.parts["training"]
        head = Head(train["weight"], train.get("bias")) if "weight" in train else None
        return scorer.fit(train["features"].to(device), train["target"], train.get("logits"), head)


def get_part_file(directory: Path, part: str) -> Path:
    return directory / f"{part}.safetensors"


def check_directory_empty(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} exists, and an export overwrites nothing. Use a new directory.")


def _format_checksum(content: bytes) -> str:
    return f"{checksum(content):016x}"


def _find_paths(settings: Any) -> Iterator[str]:
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _find_paths(value)
    elif isinstance(settings, str) and settings.startswith(("/", "~/", "./", "../")):
        yield settings
