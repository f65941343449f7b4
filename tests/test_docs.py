"""Run the manual's commands, page by page, on small substitutes for what they name."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from harness import write_imagenet

from osr_bench.cli.main import SUBCOMMANDS, main
from osr_bench.protocols import catalog

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^ *(?:\.venv/bin/)?python -m osr_bench ((?:.*\\\n)*.*)", re.MULTILINE)
# Run by their own tests, or in need of a server, a download, a cluster or WordNet.
SKIPPED_COMMANDS = re.compile(
    r"dashboard|download|launcher=|trainer\.devices|my_conf|my_package|terriers|svhn|model\.architecture=|\[--out"
    r"|data\.root=(CUB|OPENOOD|intents)"
)
SUBSTITUTIONS = {
    r"protocol[= ]cifar10 data.root=DIR": lambda found: found[0].replace("DIR", "cifar.npz"),
    r"background=cifar100": "background=other.npz",
    r"data.root=(DIR|IMAGENET|/data/imagenet)": "data.root=imagenet",
    r"FILE\.csv|clinc150\.csv": "texts.csv",
    r" --onnx": "",  # Tracing is slow, and has its own tests.
    r"FILE\.npz": "features.npz",
    r"multirun/<\w+>": "multirun/job",
    r"model=timm model.weights=frozen": "model=tiny_pretrained",
    r"model=resnet50|trainer.max_epochs=\d+": "",
    r"sweep=evm\b": "sweep=evm evm.tail_size=10",
    r"sweep=openmax": "sweep=openmax openmax.tail_size=10",
}
SUBCOMMAND_EXTRAS = {
    "protocol": ["data.allow_missing=true"],
    "predict": ["--trust", "harness"],
    "export": ["--trust", "harness"],
}


def list_commands(page):
    found = [command.replace("\\\n", " ") for command in COMMAND.findall(page.read_text())]
    return [command for command in found if not SKIPPED_COMMANDS.search(command)]


@pytest.fixture(scope="module")
def sample_data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("sample_data"), np.random.default_rng(0)
    wnids = {
        entry.id
        for name in ("2", "3", "wacv3")
        for role in (0, -1, -2)
        for entry in [entry for entry in catalog.read_classes(name) if min(entry.label, 0) == role][:2]
    }
    write_imagenet(root / "imagenet", sorted(wnids))
    for split, directory, numbers in [
        ("train", "train", range(7)),
        ("val", "train", range(7, 10)),
        ("test", "val", range(3)),
    ]:
        rows = [
            f"{directory}/{w}/{w}_{n}.JPEG,{label}\n"
            for label, w in enumerate(sorted(wnids))
            for n in numbers
        ]
        (root / f"p1_{split}.csv").write_text("".join(rows))

    photos = write_imagenet(root / "all", list("abcdefghijk"), train=15) / "train"
    photos = photos.rename(root / "photos")
    (photos / "list.csv").write_text(
        "".join(f"{f.relative_to(photos)},{f.parent.name}\n" for f in photos.glob("*/*"))
    )
    shutil.copy(photos / "list.csv", root)
    shutil.copytree(photos / "a", root / "new_photos")
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(photos / "b" / "b_0.JPEG", root / name)

    torch.save(torchvision.models.resnet18(num_classes=3).state_dict(), root / "last.ckpt")
    labels = np.arange(200) % 10
    for name in ("cifar", "other"):
        images = rng.integers(256, size=(200, 8, 8, 3), dtype=np.uint8)
        arrays = {
            "x_train": images[:150],
            "y_train": labels[:150],
            "x_test": images[150:],
            "y_test": labels[150:],
        }
        np.savez(root / name, classes=[f"{name}{label}" for label in range(10)], **arrays)
    splits = {
        f"{s}_{part}": a
        for s in ("train", "val", "test")
        for part, a in [("features", rng.random((200, 4))), ("labels", labels - 1)]
    }
    np.savez(root / "features", **splits)
    letters = [",".join([chr(65 + row % 26), *map(str, rng.integers(16, size=16))]) for row in range(20_000)]
    (root / "letter-recognition.data").write_text("\n".join(letters))
    intents = ["oos", *(f"intent{number}" for number in range(33))]
    texts = [f"{s},{i},{i} {s} {n}\n" for i in intents for s in ("train", "val", "test") for n in range(4)]
    (root / "texts.csv").write_text("split,intent,text\n" + "".join(texts))
    return root


@pytest.mark.parametrize(
    "page", [p for p in PAGES if list_commands(p) and p.name != "results.md"], ids=lambda p: p.name
)
def test_commands_succeed(page, workspace, sample_data, monkeypatch):
    shutil.copytree(sample_data, workspace.root, dirs_exist_ok=True)
    monkeypatch.setenv("IMAGENET_ROOT", "imagenet")
    monkeypatch.setenv("OSR_BENCH_CACHE", str(workspace.store))
    if re.search(r"multirun/<\w+>", " ".join(list_commands(page))):
        workspace.run(
            "protocol=folder", "data.root=photos", "protocol.negative=4", "hydra.run.dir=multirun/job"
        )

    for command in list_commands(page):
        for pattern, substitution in SUBSTITUTIONS.items():
            command = re.sub(pattern, substitution, command)
        arguments = shlex.split(command, comments=True)
        if arguments[0] in SUBCOMMANDS:
            main(arguments + SUBCOMMAND_EXTRAS.get(arguments[0], []))
            continue
        model = ["model=gru"] * ("texts.csv" in command)
        out = workspace.run(*arguments, *model, "data.allow_missing=true", "trainer.max_epochs=1")
        named = re.search(r"hydra.sweep.dir=(\S+)", command)
        assert "--cfg" in arguments or list((Path(named[1]) if named else out).rglob("result.json")), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor and not anchor.startswith("osr_bench."):  # `make docs` checks those of the API reference.
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
