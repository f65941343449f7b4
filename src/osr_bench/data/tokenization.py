"""Tokenization, for training and for prediction alike."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

PADDING, UNSEEN = 0, 1  # The tokens before the first word of a vocabulary.

# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
_RESERVED = {PADDING: "<padding>", UNSEEN: "<unseen>"}  # No text splits into these.


def split_words(text: str) -> list[str]:
    """Return runs of letters and digits, and single other symbols, in lower case."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))


def build_vocabulary(texts: Iterable[str], max_length: int, min_count: int) -> tuple[str, ...]:
    """Return the words that occur `min_count` times. Rarer ones map to UNSEEN, so that token is trained."""
    counts = Counter(word for text in texts for word in split_words(text)[:max_length])
    return (*_RESERVED.values(), *sorted(word for word, count in counts.items() if count >= min_count))


def encode_texts(texts: Iterable[str], vocabulary: Sequence[str], max_length: int) -> NDArray[np.int32]:
    """Return the tokens of each text's first `max_length` words, padded. A text without words is UNSEEN."""
    tokens_by_word = {word: token for token, word in enumerate(vocabulary)}
    rows = [
        [tokens_by_word.get(word, UNSEEN) for word in split_words(text)[:max_length]] or [UNSEEN]
        for text in texts
    ]
    return pad_tokens(rows)


def pad_tokens(rows: Sequence[list[int] | np.ndarray]) -> NDArray[np.int32]:
    """Return shape (N, L): each row's tokens, followed by PADDING up to the longest row's length."""
    tokens = np.full((len(rows), max(map(len, rows), default=1)), PADDING, np.int32)
    for padded, row in zip(tokens, rows, strict=True):
        padded[: len(row)] = row
    return tokens
