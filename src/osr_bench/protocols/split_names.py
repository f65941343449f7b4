"""Resolution of column values, file names and directory names to splits."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from osr_bench.errors import InputError, format_list
from osr_bench.protocols.arguments import SplitSettings
from osr_bench.protocols.protocol import SPLITS
from osr_bench.protocols.samples import UNUSED

log = logging.getLogger(__name__)

# None marks a word that suggests a split, but is used for both val and test.
SPLIT_WORDS: dict[str, str | None] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["eval", "evaluation", "holdout", "heldout", "trainval"], None),
}
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ANY_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)))
_TRAIN_NAME = re.compile("(.*)train(?:ing)?(.*)", re.DOTALL)


def find_split_word(name: str) -> str | None:
    """Return the word of `SPLIT_WORDS` in `name`. A name with words of two splits gives `trainval`.

    Examples:
        >>> [find_split_word(name) for name in ("seg_test", "TrainSet", "festival")]
        ['test', 'train', None]
    """
    words = [w for word in _WORD.findall(name) if (w := word.lower().removesuffix("set")) in SPLIT_WORDS]
    return "trainval" if len({SPLIT_WORDS[word] for word in words}) > 1 else next(iter(words), None)


def list_variants(name: str) -> dict[str, str]:
    """Return `name` in lower case with each split word substituted for `train`, mapped to that word."""
    match = _TRAIN_NAME.fullmatch(name.lower())
    return {f"{match[1]}{word}{match[2]}": word for word in SPLIT_WORDS} if match else {}


def match_variants(names: Collection[str]) -> dict[str, str]:
    """Return the split word of each name in a series such as `xtrain` and `xtest`."""
    lowercase_names = {name.lower() for name in names}
    words: dict[str, str] = {}
    for name in lowercase_names:
        variants = {
            variant: word for variant, word in list_variants(name).items() if variant in lowercase_names
        }
        words |= variants if len(variants) > 1 else {}
    return {name: words[name.lower()] for name in names if name.lower() in words}


def find_split(name: str) -> str | None:
    """Return the split that the word in `name` denotes, if it is unambiguous."""
    return SPLIT_WORDS.get(find_split_word(name) or "")


def remove_split_words(name: str) -> str:
    """Return `name` in lower case without split words, which is equal for all names of a series."""
    return _ANY_SPLIT_WORD.sub("", name.lower())


def find_sibling_splits(directory: Path) -> dict[str, str]:
    """Return the split word of each directory in the series of `directory`, such as `seg_test`."""
    directory = Path(os.path.abspath(directory))  # noqa: PTH100 (Path.resolve would follow links)
    if (affixes := remove_split_words(directory.name)) == directory.name.lower():
        return {}
    names = [p.name for p in directory.parent.glob("*/") if remove_split_words(p.name) == affixes]
    return match_variants(sorted(names))


class SplitResolver:
    """Resolves the split names of one data set, by the user's settings first and by their words second.

    Args:
        settings: None for a secondary data set, such as a background, to which no setting applies.
    """

    def __init__(self, settings: SplitSettings | None = None) -> None:
        self.is_configurable = settings is not None
        self.is_enabled = not (settings and settings.ignore_splits)
        self.explicit_splits: dict[str, str] = {}
        for split in (*SPLITS, UNUSED):
            for name in getattr(settings, f"{split}_split", None) or []:
                if self.explicit_splits.setdefault(name, split) != split:
                    raise InputError(
                        f"protocol.{self.explicit_splits[name]}_split and protocol.{split}_split list {name}."
                    )
        self._unmatched = set(self.explicit_splits)

    def get_explicit_split(self, name: str) -> str | None:
        matches = [key for key in self.explicit_splits if key.casefold() == name.casefold()]
        self._unmatched.difference_update(matches)
        return self.explicit_splits[matches[0]] if matches else None

    def resolve_splits(
        self, words: Mapping[str, str | None], source: str, allows_synonyms: bool = False
    ) -> dict[str, str]:
        """Return train, val, test or `UNUSED` for each name.

        Args:
            words: For each name, its word of `SPLIT_WORDS`, if any.
            source: Where the names occur, for messages.
            allows_synonyms: Whether `val` and `Validation` may both occur. Two such files may be copies.

        Raises:
            InputError: If a name has no clear split, or if two names map to the same split.
        """
        explicit = {name: split for name in words if (split := self.get_explicit_split(name))}
        implicit = {name: SPLIT_WORDS.get(word or "") for name, word in words.items() if name not in explicit}
        if unresolved := [name for name, split in implicit.items() if split is None]:
            raise self.create_error(
                f"{source} suggest splits, but the split of these is ambiguous", unresolved
            )
        names_by_split = defaultdict(list)
        for name, split in (explicit | implicit).items():
            names_by_split[split].append(name)
        for split, names in names_by_split.items():
            inferred = [name for name in names if name in implicit]
            is_spelling = allows_synonyms and all(name.lower() in SPLIT_WORDS for name in inferred)
            if inferred and len(names) > 1 and not is_spelling:
                raise self.create_error(f"{source} give the {split} split more than once", names)
        splits = {name: str(split) for name, split in (explicit | implicit).items()}
        if any(name != split for name, split in splits.items()):
            log.info(
                f"{source} give the splits: {format_list(f'{n} ({split})' for n, split in splits.items())}."
            )
        return splits

    def create_error(self, finding: str, names: Iterable[str]) -> InputError:
        """Return an error that lists `names`, and the settings that resolve them."""
        remedy = (
            "List each in protocol.train_split, protocol.val_split, protocol.test_split or "
            "protocol.unused_split. If the data has no splits, set protocol.ignore_splits=true."
            if self.is_configurable
            else "Rename each to train, val or test, or remove it."
        )
        return InputError(f"{finding}: {format_list(names)}. {remedy}")

    def check_names_matched(self) -> None:
        """Raise `InputError` if a setting lists a name that the data lacks."""
        for name in sorted(self._unmatched):
            remedy = "If a column has this value, set protocol.split_column."
            raise InputError(
                f"protocol.{self.explicit_splits[name]}_split lists {name}, which matches no value of the "
                "split column, no sibling file of the list, and no image directory. "
                + (remedy if self.is_enabled else "Remove protocol.ignore_splits.")
            )
