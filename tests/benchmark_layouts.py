"""Tiny copies of the image benchmarks' data, in their published layouts."""

import json
import zlib

import numpy as np
from harness import write_imagenet
from PIL import Image
from scipy.io import savemat

from osr_bench.protocols.benchmark_tables import read_benchmark_classes, read_openood_lists

CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
TRAIN_COUNT, TEST_COUNT = 5, 2
SPLIT_COUNTS = (("train", TRAIN_COUNT), ("test", TEST_COUNT))


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode()))
    Image.fromarray(rng.integers(256, size=(8, 12, 3), dtype=np.uint8)).save(path)


def write_lines(path, lines):
    """With a byte order mark, CRLF and a blank line, as an editor on Windows saves it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in [*lines, ""]), encoding="utf-8-sig", newline="\r\n")


def select_classes(protocol, dataset):
    """Return the first three known classes, and the last unknown class of each source."""
    classes = read_benchmark_classes(protocol, dataset)
    return [*classes[:3], *{entry.source: entry for entry in classes if entry.label < 0}.values()]


def list_images(classes):
    return [(entry, split) for entry in classes for split, count in SPLIT_COUNTS for _ in range(count)]


def write_npz(path, names, train_count=10, test_count=TEST_COUNT, shape=(32, 32, 3)):
    """The first pixel of an image is the index of its class."""
    arrays = {}
    for seed, (split, count) in enumerate([("train", train_count), ("test", test_count)]):
        labels = np.tile(np.arange(len(names)), count)
        images = np.random.default_rng(seed).integers(256, size=(len(labels), *shape), dtype=np.uint8)
        images.reshape(len(labels), -1)[:, 0] = labels
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    np.savez(path, classes=names, **arrays)
    return path


def write_tiny_imagenet(root, classes):
    directory, lines = root / "tiny-imagenet-200", []
    for number, (entry, split) in enumerate(list_images(classes)):
        if split == "train":
            write_image(directory / f"train/{entry.id}/images/{entry.id}_{number}.JPEG")
            (directory / f"train/{entry.id}/{entry.id}_boxes.txt").touch()
        else:
            write_image(directory / f"val/images/val_{number}.JPEG")
            lines.append(f"val_{number}.JPEG\t{entry.id}\t0\t32\t44\t62")
    write_lines(directory / "val/val_annotations.txt", lines)


def write_cub(root, classes):
    directory, rows = root / "CUB_200_2011", []
    for number, (entry, split) in enumerate(list_images(classes), start=1):
        path = f"{int(entry.id) + 1:03d}.{entry.name}/{entry.name}_{number}.jpg"
        write_image(directory / "images" / path)
        rows.append((number, path, int(entry.id) + 1, int(split == "train")))
    for column, name in enumerate(["images", "image_class_labels", "train_test_split"], start=1):
        write_lines(directory / f"{name}.txt", [f"{row[0]} {row[column]}" for row in rows])


def write_cars(root, classes):
    (root / "devkit").mkdir(parents=True)
    fields = [(name, object) for name in ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname")]
    for part, name in [("train", "cars_train_annos"), ("test", "cars_test_annos_withlabels")]:
        entries = [entry for entry, split in list_images(classes) if split == part]
        rows = [(1, 1, 8, 8, np.uint8(int(e.id) + 1), f"{n:05d}.jpg") for n, e in enumerate(entries, start=1)]
        savemat(root / "devkit" / f"{name}.mat", {"annotations": np.array([rows], dtype=fields)})
        for row in rows:
            write_image(root / f"cars_{part}" / row[-1])


def write_aircraft(root, classes):
    directory = root / "fgvc-aircraft-2013b" / "data"
    write_lines(directory / "variants.txt", [f"F/A {index:02d}" for index in reversed(range(100))])
    lines = {"train": [], "test": []}
    for number, (entry, split) in enumerate(list_images(classes)):
        write_image(directory / f"images/{number:07d}.jpg")
        lines[split].append(f"{number:07d} F/A {int(entry.id):02d}")
    write_lines(directory / "images_variant_trainval.txt", lines["train"])
    write_lines(directory / "images_variant_test.txt", lines["test"])


def write_ssb_imagenet(root, classes, unknown_root=None):
    """Each unknown class has one more image than the file list names."""
    write_imagenet(root, [entry.id for entry in classes if entry.label >= 0], TRAIN_COUNT, TEST_COUNT)
    unknown_root, listed = unknown_root or root, {}
    for wnid in (entry.id for entry in classes if entry.label < 0):
        listed[wnid] = [f"{wnid}_{number}.JPEG" for number in range(TEST_COUNT)]
        for name in [*listed[wnid], f"{wnid}_99.JPEG"]:
            write_image(unknown_root / "imagenet21k_val" / wnid / name)
    (unknown_root / "imagenet_21k_val_files.json").write_text(json.dumps(listed))


def write_openood(root, dataset, class_ids):
    for image_list in read_openood_lists(dataset):
        role, source = image_list.role, image_list.source
        rows = [(f"{source}/{role}/{number}.png", -1) for number in range(TEST_COUNT)]
        if role in ("train", "val", "test"):
            numbers = range(TRAIN_COUNT if role == "train" else 1)
            rows = [
                (f"{source}/{role}/{i}/{n}.png", label) for label, i in enumerate(class_ids) for n in numbers
            ]
        for path, _ in rows:
            write_image(root / image_list.image_directory / path)
        write_lines(root / image_list.path, [f"{path} {label}" for path, label in rows])


SSB_WRITERS = {
    "cub": write_cub,
    "cars": write_cars,
    "aircraft": write_aircraft,
    "imagenet": write_ssb_imagenet,
}
