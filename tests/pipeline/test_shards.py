"""Checksums and decoding in worker processes, which large data sets use."""

import multiprocessing
import signal
import threading
from functools import partial

import numpy as np
import pytest
from cluster.fault_injection import kill_while_decoding
from cluster.processes import Command, wait_until
from harness import write_imagenet
from PIL import Image, ImageFile

from osr_bench.data.decoding import Crop, UnreadableImageError, checksum, decode
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.deploy.inputs import stream_pixels
from osr_bench.errors import InputError
from osr_bench.pipeline import shards
from osr_bench.storage.store import Store
from osr_bench.utils import processes

CROP = Crop(10, 8)
PREPROCESSOR = ImagePreprocessor(CROP, CROP.size)


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "MIN_FILES_FOR_PROCESSES", 1)
    monkeypatch.setattr(processes, "get_core_count", lambda: 2)
    directories = sorted(write_imagenet(tmp_path / "photos", list("abcde"), train=37, val=1).glob("*/*"))
    return [(directory, sorted(file.name for file in directory.iterdir())) for directory in directories]


def test_worker_processes_give_the_serial_checksums_and_pixels(groups, tmp_path):
    store = Store(tmp_path / "store")
    loaded = shards.load_shards(groups, store)
    for shard, file in zip(loaded, shards.decode_shards(loaded, CROP, store), strict=True):
        paths = [shard.directory / name for name in shard.names]
        assert shard.checksums.tolist() == [checksum(path.read_bytes()) for path in paths]
        assert file.read_bytes() == np.stack([decode(path, CROP) for path in paths]).tobytes()


def test_daemonic_process_decodes_in_threads(groups, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    directory, names = groups[0]
    np.testing.assert_array_equal(
        list(stream_pixels([str(directory / names[0])], PREPROCESSOR)), [decode(directory / names[0], CROP)]
    )


def test_classes_are_built_concurrently(groups, tmp_path, monkeypatch):
    store, barrier, write_pixels = Store(tmp_path / "store"), threading.Barrier(2), shards._write_pixels
    monkeypatch.setattr(shards, "_write_pixels", lambda *args: (barrier.wait(60), write_pixels(*args))[1])
    assert len(set(shards.decode_shards(shards.load_shards(groups, store), CROP, store))) == len(groups)


def test_unreadable_images_of_all_classes_are_named_and_the_rest_is_kept(groups, tmp_path):
    store, damaged = Store(tmp_path / "store"), [directory / names[20] for directory, names in groups[:2]]
    for index, path in enumerate(damaged):
        path.write_text(f"not image {index}")
    loaded = shards.load_shards(groups, store)
    with pytest.raises(InputError, match=f"2 image.*{damaged[0].name}.*{damaged[1].name}"):
        shards.decode_shards(loaded, CROP, store)
    assert shards.count_undecoded_images(loaded, CROP, store) == 2 * 37


def test_stream_keeps_the_order_and_the_callers_pillow_settings(groups, monkeypatch):
    paths = [directory / name for directory, names in groups for name in names]
    paths[3].write_text("not an image")
    paths[50].write_bytes(paths[50].read_bytes()[:-20])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    results = list(stream_pixels(list(map(str, paths)), PREPROCESSOR))
    assert isinstance(results.pop(3), UnreadableImageError)
    del paths[3]
    np.testing.assert_array_equal(results, [CROP(Image.open(path)) for path in paths])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_during_decoding_leaves_no_worker_and_no_corrupt_entry(workspace, groups, number):
    workspace.started = []
    overrides = "protocol=folder", "data.root=photos", "protocol.negative=1", "trainer.max_epochs=1"
    command = Command(workspace, *overrides, prepare=partial(kill_while_decoding, number))
    assert command.wait_for_exit() == (-number if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not command.list_processes())
    assert "Traceback" not in command.output
    assert (workspace.run(*overrides) / "result.json").exists()
