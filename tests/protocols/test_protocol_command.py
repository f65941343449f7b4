import pytest

from osr_bench.cli.protocol import main
from osr_bench.config.directory import CONFIG_DIR
from osr_bench.errors import InputError


@pytest.fixture
def run_command(capsys, monkeypatch):
    """The command's output lines, with single spaces."""
    monkeypatch.delenv("IMAGENET_ROOT", raising=False)

    def run_main(*argv):
        main([str(word) for word in argv])
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return run_main


def test_published_counts_are_shown_without_data(run_command):
    lines = run_command("3")
    assert "n01443537 goldfish known 0 1040 260 50" in lines
    assert "known 155 157744 39446 7750" in lines


def test_digits_overview(run_command):
    assert {"unknown 2 0 0 354", "Openness: 13.4%"} <= set(run_command("digits"))


def test_data_root_and_environment_variable_are_equivalent(run_command, make_imagenet, tmp_path, monkeypatch):
    make_imagenet(tmp_path, without=["n02096051"])
    lines = run_command("2", f"data.root={tmp_path}", "data.allow_missing=true")
    assert {"known 30 120 30 60", "Missing classes (1): n02096051"} <= set(lines)
    monkeypatch.setenv("IMAGENET_ROOT", str(tmp_path))
    assert run_command("protocol=2", "data.allow_missing=true") == lines
    with pytest.raises(InputError, match="n02096051"):
        run_command("2")


def test_csv_option_writes_protocol_files(run_command, class_directories, tmp_path):
    for _ in range(2):
        run_command("2", f"data.root={class_directories}", "--csv", tmp_path / "out")
    with pytest.raises(InputError, match=r"already contains p2_train\.csv"):
        run_command("wacv2", f"data.root={class_directories}", "--csv", tmp_path / "out")

    rows = {
        split: (tmp_path / f"out/p2_{split}.csv").read_text().split() for split in ("train", "val", "test")
    }
    assert [len(lines) for lines in rows.values()] == [244, 61, 232]
    assert rows["train"][0] == "train/n02096051/n02096051_1.JPEG,0"
    assert rows["val"][-1] == "train/n02095889/n02095889_2.JPEG,-1"
    assert rows["test"][-1].startswith("val/n")
    assert rows["test"][-1].endswith(".JPEG,-2")


@pytest.mark.parametrize(("name", "message"), [("3", "needs ImageNet"), ("digits", "image files")])
def test_protocol_files_need_image_files(name, message, run_command, tmp_path):
    with pytest.raises(InputError, match=message):
        run_command(name, "--csv", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_problems_are_shown_after_the_classes(run_command, create_image_files, tmp_path, capsys):
    create_image_files(create_image_files(tmp_path, "a", "b", "c"), "tiny", count=1)
    with pytest.raises(InputError, match=r"owl.*tiny \(1\)"):
        run_command("folder", f"data.root={tmp_path}", "protocol.unknown=[c,owl]")
    assert "Openness: 13.4%" in capsys.readouterr().out


def test_wordnet_file_as_protocol_name(run_command, tree, tmp_path):
    (file := tmp_path / "my file, é.yaml").write_text("known: [wolf.n.01]\nunknown: [fox.n.01]\n")
    lines = run_command(file)
    assert "n02119022 red fox unknown -2 0 0 50 4 steps from timber wolf" in lines
    assert "WordNet steps from the unknown classes to the nearest known: mean 4.0, least 4, most 4" in lines


@pytest.mark.parametrize("name", sorted({file.stem for file in CONFIG_DIR.glob("protocol/*")} - {"digits"}))
def test_every_protocol_composes_and_names_absent_data(name, run_command, tmp_path):
    with pytest.raises(InputError, match=r"nowhere|needs protocol\.file"):
        run_command(name, f"data.root={tmp_path / 'nowhere'}")
