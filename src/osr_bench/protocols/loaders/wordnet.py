"""The user's own ImageNet protocol, from a YAML file that names each role's superclasses in WordNet."""

from itertools import combinations
from typing import Annotated

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BeforeValidator

from osr_bench.config.hyperparameters import StrictModel
from osr_bench.errors import InputError, format_list
from osr_bench.labels import ROLES
from osr_bench.protocols import derivation, wordnet
from osr_bench.protocols.arguments import Names
from osr_bench.protocols.loaders import imagenet
from osr_bench.protocols.protocol import OpenSetClass, Protocol
from osr_bench.utils.paths import expand_path

_FORMAT_HINT = (
    "The file has the keys known, negative and unknown, each with a list such as [dog.n.01, n01503061]."
)


class Superclasses(StrictModel):
    known: Names
    negative: Annotated[Names, BeforeValidator(lambda names: names or [])] = []  # noqa: RUF012
    unknown: Names


def load_protocol(file: str | None, root: str | None, allow_missing: bool) -> Protocol:
    """Load an ImageNet protocol from WordNet superclasses. Train and val are split as in the thesis.

    Args:
        file: A YAML file with lists of synsets or wnids under `known`, `negative` and `unknown`.
        root: The directory that contains ILSVRC2012's train and val directories.
        allow_missing: Whether to continue with the classes present, and mark the protocol as partial.

    Returns:
        A protocol of `ImageFiles`.

    Raises:
        InputError: If `file` is invalid, if ImageNet is not found, or if classes are missing without
            `allow_missing`.
    """
    return imagenet.load_classes(str(file), read_classes(file), root, allow_missing)


def summarize_protocol(file: str | None, **_: object) -> imagenet.ProtocolSummary:
    return imagenet.summarize_classes(str(file), read_classes(file))


def read_classes(file: str | None) -> tuple[OpenSetClass, ...]:
    if not file:
        raise InputError(f"protocol=wordnet needs protocol.file=FILE.yaml. {_FORMAT_HINT}")
    superclasses, tree = _read_superclasses(str(file)), wordnet.load_tree()
    problems = []
    members: dict[str, set[str]] = {role: set() for role in ROLES}
    for role in ROLES:
        for name in getattr(superclasses, role):
            try:
                members[role].update(tree.classes(wordnet.resolve_wnid(name, tree)))
            except InputError as error:
                problems.append(str(error))
    for first, second in combinations(ROLES, 2):
        if shared := sorted(members[first] & members[second]):
            names = format_list(f"{wnid} ({tree.names[wnid]})" for wnid in shared)
            problems.append(f"{len(shared)} class(es) are both {first} and {second}: {names}.")
    if not problems and len(members["known"]) < 2:
        problems.append(f"At least two known classes are needed, and it gives {len(members['known'])}.")
    if problems:
        raise InputError(f"{file}: {' '.join(problems)}")
    return derivation.build_classes(tree, **members)


def _read_superclasses(file: str) -> Superclasses:
    try:
        # Unlike PyYAML, OmegaConf rejects duplicate keys.
        content = OmegaConf.to_container(OmegaConf.load(expand_path(file)))
        if not isinstance(content, dict):
            raise InputError("It has no keys.")
        return Superclasses.check({str(key): value for key, value in content.items()})
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it in the UTF-8 encoding.") from error
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror or error}.") from error
    except (InputError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{file}: {' '.join(str(error).split()).rstrip('.')}. {_FORMAT_HINT}") from error
