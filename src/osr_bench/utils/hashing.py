"""XXH3 hashes of JSON values and of files."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import xxhash


def compute_digest(content: object) -> str:
    """Return a hash of a JSON value, which the order of its keys does not affect."""
    return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())


def compute_file_checksum(file: Path) -> str:
    """Return a hash of the content. A process reads a file again only if its status has changed."""
    status = file.stat()
    return _hash_file(file.absolute(), status.st_size, status.st_ino, status.st_ctime_ns)


@cache
def _hash_file(file: Path, *_status: int) -> str:
    algorithm: Any = xxhash.xxh3_128
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()
