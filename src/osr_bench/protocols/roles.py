"""Role assignment, from lists of class names and from seeded draws."""

import difflib
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import count

from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, ROLES, UNKNOWN, get_role
from osr_bench.protocols.arguments import Roles
from osr_bench.protocols.protocol import OpenSetClass
from osr_bench.protocols.samples import SampleTable, normalize_unicode, shuffle_names

log = logging.getLogger(__name__)

ROLE_LABELS = {str(label): get_role(label) for label in (NEGATIVE, UNKNOWN)}
_DRAWING_ORDER = ("known", "unknown", "negative")  # Negatives last, so they do not change the other roles.


def sort_class_names(names: Iterable[str]) -> dict[str, str]:
    """Return each name mapped to itself as its id: numbers in numeric order, then other names."""
    ordered = sorted(set(names), key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name))
    return {name: name for name in ordered}


def assign_roles(
    names: Mapping[str, str], roles: Roles, samples: SampleTable, fixed_roles: Mapping[str, str] = ROLE_LABELS
) -> tuple[list[OpenSetClass], list[str]]:
    """Return the classes that have a role and samples, and the problems found.

    Classes neither listed nor drawn are known if `roles.known` is None, else unknown if `roles.unknown` is.
    A class without training samples is never drawn for training, and is unknown by default.

    Args:
        names: The class names by id, in label order.
        roles: The user's lists and counts.
        samples: The samples, with the splits that the data gives.
        fixed_roles: The roles that the data gives, by class id.
    """
    empty = names.keys() - set(samples.class_ids.tolist())
    untrained = names.keys() - set(samples.class_ids[(samples.splits == "train") | (samples.splits == "")])
    role_by_id, problems = _get_listed_roles(names, roles, fixed_roles)
    role_by_id |= _draw_roles([i for i in names if i not in role_by_id and i not in empty], roles, untrained)
    unassigned = [id_ for id_ in names if id_ not in role_by_id]
    if roles.known is None or roles.unknown is None:
        role_by_id |= dict.fromkeys(unassigned, "known" if roles.known is None else "unknown")
    if roles.known is None and (
        untrained_ids := [id_ for id_ in unassigned if id_ in untrained and id_ not in empty]
    ):
        role_by_id |= dict.fromkeys(untrained_ids, "unknown")
        finding = (
            f"These classes have no training samples: {format_list(names[id_] for id_ in untrained_ids)}."
        )
        tested = set(samples.class_ids[samples.splits != "train"]) | empty
        if untested := [names[i] for i in names if role_by_id.get(i) == "known" and i not in tested]:
            problems.append(
                f"{finding} These have only training samples: {format_list(untested)}. Spell each class "
                "identically in all splits, or list the former in protocol.unknown."
            )
        else:
            log.warning(f"{finding} They are unknown classes.")

    if empty_names := [names[id_] for id_ in names if id_ in role_by_id and id_ in empty]:
        problems.append(f"These classes are empty: {format_list(empty_names)}.")
    problems += _find_spelling_problems(names[id_] for id_ in names if id_ in role_by_id)
    known, negative, unknown = (
        [id_ for id_ in names if role_by_id.get(id_) == role and id_ not in empty] for role in ROLES
    )
    if len(known) < 2:
        found = format_list(names[id_] for id_ in known) or "none"
        raise InputError(" ".join([f"At least two known classes are needed; found: {found}.", *problems]))
    if role_labels := [f"{id_} ({role})" for id_, role in ROLE_LABELS.items() if id_ in names]:
        log.info(f"These labels are roles, not classes: {format_list(role_labels)}.")
    if test_only := [names[id_] for id_ in negative if id_ in untrained]:
        log.warning(
            f"These negative classes have no training samples: {format_list(test_only)}. Their test samples "
            "count as negatives, not as unknowns, whose label is -2."
        )
    labels = dict(zip(known, count())) | dict.fromkeys(negative, NEGATIVE) | dict.fromkeys(unknown, UNKNOWN)
    return [OpenSetClass(id_, names[id_], label) for id_, label in labels.items()], problems


def log_roles(classes: Collection[OpenSetClass]) -> None:
    """Log that rejection cannot be measured if all classes are known."""
    if all(entry.label >= 0 for entry in classes):
        log.info(
            f"All {len(classes)} classes are known. That gives a classifier, but no measure of how well it "
            "rejects. To hold out classes, list them (protocol.negative=[a,b] protocol.unknown=[c]) or "
            "draw some (protocol.negative=2 protocol.unknown=1)."
        )


def find_class_ids(
    names: Mapping[str, str], requested: Iterable[str], key: str
) -> tuple[list[str], list[str]]:
    """Return the ids of the `requested` class names or ids, and a problem for each that is absent."""
    ids = {id_: id_ for id_ in names} | {name: id_ for id_, name in names.items()}
    found, problems = [], []
    for name in map(normalize_unicode, requested):
        if name in ids:
            found.append(ids[name])
        else:
            close = difflib.get_close_matches(name, ids, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Its classes are {format_list(names.values())}."
            problems.append(f"{key} lists {name}, which is not a class of the data. {hint}")
    return found, problems


def _get_listed_roles(
    names: Mapping[str, str], roles: Roles, fixed_roles: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    role_by_id = {id_: role for id_, role in fixed_roles.items() if id_ in names}
    problems = []
    for role in ROLES:
        if isinstance(members := getattr(roles, role), list):
            ids, absent = find_class_ids(names, members, f"protocol.{role}")
            problems += absent
            for id_ in dict.fromkeys(ids):
                if (first := role_by_id.setdefault(id_, role)) != role:
                    problems.append(f"The class {names[id_]} has two roles, {first} and {role}.")
    return role_by_id, problems


def _draw_roles(ids: list[str], roles: Roles, untrained: Collection[str]) -> dict[str, str]:
    """Draws are numbered by `roles.split`, skipping any that gives the first role the classes of another."""
    sizes = {role: n for role in _DRAWING_ORDER if isinstance(n := getattr(roles, role), int) and n}
    trained_count = sum(id_ not in untrained for id_ in ids)
    requested = " and ".join(f"protocol.{role}={size}" for role, size in sizes.items())
    if sum(sizes.values()) > len(ids):
        raise InputError(f"There are only {len(ids)} classes to draw from, too few for {requested}.")
    if (required_count := sizes.get("known", 0) + sizes.get("negative", 0)) > trained_count:
        raise InputError(f"Only {trained_count} classes have training samples, too few for {requested}.")

    def draw_classes(seed: int) -> dict[str, str]:
        order = shuffle_names(ids, seed)
        drawn: dict[str, str] = {}
        surplus_count = trained_count - required_count  # Trained classes that may become unknown.
        for role, size in sizes.items():
            candidates = [id_ for id_ in order if id_ not in drawn]
            trained = [id_ for id_ in candidates if id_ not in untrained]
            excluded = set(trained[surplus_count:]) if role == "unknown" else untrained
            drawn |= dict.fromkeys([id_ for id_ in candidates if id_ not in excluded][:size], role)
        return drawn

    first_role, first_size = next(iter(sizes.items()), ("known", 0))
    draw_count = math.comb(trained_count, first_size)
    if first_role == "unknown":
        draw_count = sum(
            math.comb(trained_count, size) * math.comb(len(ids) - trained_count, first_size - size)
            for size in range(min(first_size, trained_count - required_count) + 1)
        )
    if roles.split >= draw_count:
        raise InputError(
            f"protocol.split={roles.split} does not exist: these roles allow only {draw_count} draw(s), "
            "numbered from 0. Classes are drawn for a role that is a number, as in protocol.known=6."
        )
    seen: set[frozenset[str]] = set()
    seeds = count()
    while len(seen) <= roles.split:
        drawn = draw_classes(next(seeds))
        seen.add(frozenset(id_ for id_, role in drawn.items() if role == first_role))
    return drawn


def _find_spelling_problems(names: Iterable[str]) -> list[str]:
    """Single letters are exempt, since a and A may well be two classes."""
    spellings = defaultdict(list)
    for name in names:
        spellings[" ".join(name.casefold().split())].append(name)
    return [
        f"The class names {' and '.join(map(repr, variants))} differ only in letter case or spaces."
        for normalized, variants in spellings.items()
        if len(variants) > 1 and len(normalized) > 1
    ]
