"""The protocol files of Palechor, Bhoumik and Günther: one `path,label` row for each image, no header."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from osr_bench.errors import InputError, format_list
from osr_bench.protocols.protocol import SPLITS, ImageFiles, Protocol

CLASSES_NAME = "image_classes"  # Replaces the split name in a file name.


def write_csv(protocol: Protocol, directory: Path, prefix: str) -> list[Path]:
    """Write `<prefix>_<split>.csv`. Both variants of a protocol use the same names, so never overwrite."""
    contents = {directory / f"{prefix}_{split}.csv": _format_split(protocol, split) for split in SPLITS}
    if not protocol.published:  # ImageNet's classes are restored from its paths.
        contents[directory / f"{prefix}_{CLASSES_NAME}.csv"] = _format_rows(_list_image_classes(protocol))
    try:
        if conflicts := [
            path.name for path, rows in contents.items() if path.exists() and path.read_bytes() != rows
        ]:
            raise InputError(
                f"{directory} already contains {format_list(conflicts)} with different content. Choose "
                "another directory, or remove these files."
            )
        directory.mkdir(parents=True, exist_ok=True)
        for path, rows in contents.items():
            path.write_bytes(rows)
    except OSError as error:
        raise InputError(f"The protocol files cannot be written to {directory}: {error.strerror}.") from error
    return list(contents)


def _format_split(protocol: Protocol, split: str) -> bytes:
    images = protocol.splits[split].inputs
    if not isinstance(images, ImageFiles):
        raise InputError("Protocol files list image files, and this protocol has none.")
    return _format_rows(zip(images.paths, protocol.get_labels(split), strict=True))


def _list_image_classes(protocol: Protocol) -> Iterator[tuple[str, str]]:
    """The published format merges all negative classes into -1, and all unknown ones into -2."""
    yield "path", "class"
    for split in protocol.splits.values():
        assert isinstance(split.inputs, ImageFiles)
        yield from zip(split.inputs.paths, (protocol.classes[i].name for i in split.classes), strict=True)


def _format_rows(rows: Iterable[tuple[str, object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
