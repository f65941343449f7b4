"""The WordNet 3.0 tree above ILSVRC2012's 1000 classes. The six built-in protocols run without it."""

import io
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import nltk
from nltk.corpus.reader.wordnet import Synset, WordNetCorpusReader, WordNetError

from osr_bench.errors import InputError
from osr_bench.protocols import catalog

DEBIAN_DIRECTORY = Path("/usr/share/wordnet")
_LEXICOGRAPHER_FILES = 45


class WordNetNotFoundError(InputError):
    """Neither nltk's nor Debian's copy of WordNet is installed."""


@dataclass(frozen=True)
class Tree:
    """The WordNet hierarchy whose leaves are ILSVRC2012's classes. Synsets above no class are omitted.

    Attributes:
        names: The first lemma of each node, by wnid.
        children: The child wnids of each inner node.
    """

    names: dict[str, str]  # Each node's first lemma.
    children: dict[str, list[str]]  # Of the inner nodes only.

    def list_descendants(self, wnid: str) -> list[str]:
        """List all nodes under a node, including inner nodes.

        Args:
            wnid: The node.

        Returns:
            The sorted wnids.

        Raises:
            InputError: If `wnid` is not in the tree.
        """
        if wnid not in self.names:
            raise InputError(f"{wnid} is neither an ILSVRC2012 class nor above one in WordNet.")
        children = self.children.get(wnid, [])
        return sorted(children + [node for child in children for node in self.list_descendants(child)])

    def classes(self, *wnids: str) -> list[str]:
        """List the ILSVRC2012 classes at or under any of the nodes.

        Args:
            *wnids: The nodes.

        Returns:
            The sorted wnids of the leaves.

        Raises:
            InputError: If a wnid is not in the tree.

        Examples:
            >>> Tree({"n1": "dog", "n2": "pug", "n3": "collie"}, {"n1": ["n3", "n2"]}).classes("n1")
            ['n2', 'n3']
        """
        nodes = {node for wnid in wnids for node in (wnid, *self.list_descendants(wnid))}
        return sorted(nodes - self.children.keys())


def load_tree() -> Tree:
    """Build the tree from the installed WordNet 3.0.

    A synset with several hypernyms gets the parent in `tables/wordnet_parent_choice.csv`.

    Returns:
        The tree above ILSVRC2012's 1000 classes.

    Raises:
        WordNetNotFoundError: If WordNet is not installed.
        InputError: If its version is not 3.0.
    """
    reader = _open_wordnet()
    choices = catalog.read_parent_choices()
    tree = Tree(names={}, children={})
    for wnid in catalog.read_train_counts():
        while wnid not in tree.names:
            synset = reader.synset_from_pos_and_offset("n", int(wnid[1:]))
            tree.names[wnid] = synset.lemma_names()[0].replace("_", " ")
            if hypernyms := synset.hypernyms():
                # nltk's order of hypernyms follows the hash seed, so it must never decide.
                parent = choices[wnid] if len(hypernyms) > 1 else _format_wnid(hypernyms[0])
                tree.children.setdefault(parent, []).append(wnid)
                wnid = parent
    return tree


def resolve_wnid(name: str, tree: Tree) -> str:
    """Return the node for a wnid or a synset name such as dog.n.01, or raise `InputError`."""
    wnid = normalized = name.strip().lower().replace(" ", "_")
    word = normalized.rsplit(".", 2)[0]
    if not catalog.WNID.fullmatch(normalized):
        try:
            wnid = _format_wnid(_open_wordnet().synset(normalized))
        except (WordNetError, ValueError, KeyError, IndexError):
            wnid = ""
    if wnid in tree.names:
        return wnid
    cause = "is neither an ILSVRC2012 class nor above one" if wnid else "is no wnid and no noun like dog.n.01"
    senses = [sense for sense in _open_wordnet().synsets(word, "n") if _format_wnid(sense) in tree.names]
    hint = " or ".join(f"{sense.name()} ({sense.definition()[:60]})" for sense in senses)
    raise InputError(f"{name} {cause} in WordNet." + (f" Did you mean {hint}?" if hint else ""))


def _format_wnid(synset: Synset) -> str:
    return f"n{synset.offset():08d}"


class _NounReader(WordNetCorpusReader):
    """nltk's reader without the indexes that take most of its start-up time and that nouns do not need."""

    def open(self, file: str) -> io.StringIO:
        if file == "lexnames":  # Debian omits this file, and the tree does not use its names.
            return io.StringIO("".join(f"{number} unnamed 0\n" for number in range(_LEXICOGRAPHER_FILES)))
        if file not in ("index.noun", "data.noun", "data.adj"):  # get_version reads data.adj.
            return io.StringIO()
        with super().open(file) as stream:
            return io.StringIO(stream.read())

    def map_wn(self, version: str = "wordnet") -> None:
        """Only the multilingual data needs a mapping between WordNet's versions."""


@cache
def _open_wordnet() -> _NounReader:
    root = _find_wordnet()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The multilingual functions")
        reader = _NounReader(root, omw_reader=None)
    if (version := reader.get_version()) != "3.0":
        raise InputError(f"{root} holds WordNet {version}, but ImageNet's wnids are offsets in WordNet 3.0.")
    return reader


def _find_wordnet() -> nltk.data.PathPointer | str:
    for resource in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        try:
            return nltk.data.find(resource)
        except LookupError:
            continue
    if not (DEBIAN_DIRECTORY / "data.noun").is_file():
        raise WordNetNotFoundError(
            "WordNet 3.0 is not installed. Run `python -m nltk.downloader wordnet`, "
            "or install Debian's package wordnet-base."
        )
    # nltk opens a corpus only in a directory that is registered on its data path.
    if str(DEBIAN_DIRECTORY) not in nltk.data.path:
        nltk.data.path.append(str(DEBIAN_DIRECTORY))
    return str(DEBIAN_DIRECTORY)
