import csv
import shutil
from importlib.resources import files

import numpy as np
import pytest
from harness import read_result, read_scores, write_imagenet
from PIL import Image
from torchvision import transforms

from osr_bench.data.decoding import Crop
from osr_bench.pipeline.images import ImageIndex
from osr_bench.protocols.loaders import imagenet
from osr_bench.storage.store import Store


@pytest.fixture
def root(workspace):
    with files("osr_bench.protocols").joinpath("tables/thesis_p2.csv").open() as table:
        rows = list(csv.DictReader(table))
    wnids = [
        [row["wnid"] for row in rows if row["role"] == role][:2] for role in ("known", "negative", "unknown")
    ]
    return write_imagenet(workspace.root / "imagenet", [wnid for pair in wnids for wnid in pair])


def run_protocol(workspace, root, *overrides):
    return workspace.run(f"data.root={root}", "data.allow_missing=true", *overrides or ["protocol=2"])


@pytest.mark.parametrize("cache", [True, False])
def test_pixels_are_torchvisions_whatever_the_file_holds(workspace, root, cache):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(37, 50, 3), dtype=np.uint8))
    odd = [("CMYK", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")]
    for file, (mode, kind) in zip(sorted(root.glob("val/*/*")), odd, strict=False):
        photo.convert(mode).save(file, kind)
    protocol, store = (
        imagenet.load_protocol(variant="2", root=str(root), allow_missing=True),
        Store(workspace.store),
    )
    sources = ImageIndex(protocol, store).create_sources(Crop(21, 16), store, cache)

    reference = transforms.Compose([transforms.Resize((21, 21)), transforms.CenterCrop(16)])
    for name, split in protocol.splits.items():
        expected = [reference(Image.open(root / path).convert("RGB")) for path in split.inputs.paths]
        order = np.random.default_rng(0).permutation(len(expected))
        np.testing.assert_array_equal(sources[name][order], np.stack(expected)[order])


@pytest.mark.parametrize("cache", ["true", "false"])
def test_every_unreadable_image_is_named_before_training(workspace, root, cache):
    garbage, cut = sorted(root.glob("train/*/*"))[-1], sorted(root.glob("val/*/*"))[-1]
    garbage.write_text("not an image")
    cut.write_bytes(cut.read_bytes()[:-40])
    with pytest.raises(SystemExit, match=f"2 image.*{garbage.name}.*{cut.name}"):
        run_protocol(workspace, root, "protocol=2", f"data.cache={cache}")
    assert not workspace.list_entries("networks")


def test_missing_classes_are_named(workspace, root):
    with pytest.raises(SystemExit, match=r"n0\d{7}.*data.allow_missing=true"):
        workspace.run("protocol=2", f"data.root={root}")


def test_a_changed_image_changes_the_fingerprint_and_a_copy_does_not(workspace, root):
    first = run_protocol(workspace, root)
    copy = run_protocol(workspace, shutil.copytree(root, workspace.root / "copy"))
    assert read_result(copy)["data_fingerprint"] == read_result(first)["data_fingerprint"]

    Image.new("RGB", (9, 9)).save(sorted(root.glob("val/*/*"))[0])
    assert read_scores(run_protocol(workspace, root))["test_score"] != read_scores(first)["test_score"]
    assert len(workspace.list_entries("networks")) == 1  # Test images never reach training.

    Image.new("RGB", (9, 9)).save(sorted(root.glob("train/*/*"))[-30])
    run_protocol(workspace, root)
    assert len(workspace.list_entries("networks")) == 2


def test_protocols_share_the_cache(workspace, root):
    run_protocol(workspace, root)
    shards = workspace.list_entries("images")
    run_protocol(workspace, root, "protocol=wacv2")
    assert workspace.list_entries("images") == shards


def test_full_disk_streams_the_images_with_a_warning(workspace, root, monkeypatch, capsys):
    cached = run_protocol(workspace, root)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**9, 10**9, 1000))
    streamed = run_protocol(workspace, root, "protocol=2", "cache_dir=small")
    assert "Decoding the images again in every epoch" in capsys.readouterr().err
    assert read_scores(streamed) == read_scores(cached)
    assert max(file.stat().st_size for file in workspace.root.glob("small/images/*/pixels.raw")) < 8 * 8 * 3
