import json

import numpy as np
import pytest
from harness import TESTS, Workspace, read_history, read_result, read_scores
from PIL import Image
from sklearn.metrics import roc_auc_score

import osr_bench
from osr_bench.config.composition import compose_config, create_job, list_job_overrides
from osr_bench.config.overrides import normalize_overrides
from osr_bench.errors import InputError
from osr_bench.pipeline.dataset import load_dataset
from osr_bench.pipeline.run import create_stages
from osr_bench.pipeline.stage import Runtime
from osr_bench.protocols.loaders.digits import load_protocol
from osr_bench.report.aggregation import Aggregate
from osr_bench.report.jobs import load_jobs
from osr_bench.report.runs import create_data_sets
from osr_bench.report.selection import create_comparisons
from osr_bench.storage.sections import get_section

NAMES = ["noise", "fooling", "adversarial"]
UNKNOWNS = ["protocol.synthetic_unknowns=[noise,fooling,adversarial]", "synthetic.unknowns.steps=3"]
NEGATIVES = ["protocol.synthetic_negatives=[noise,fooling,adversarial]", "synthetic.negatives.steps=2"]
FLOAT32 = "trainer.precision=32"


def compose_job(*overrides):
    return create_job(compose_config(normalize_overrides(overrides), TESTS / "conf"))


def read_images(workspace, role, name):
    [entry] = [
        entry
        for entry in workspace.list_entries("synthetic")
        if json.loads((entry / "manifest.json").read_text())["recipe"]["generator"] == [role, name]
    ]
    return np.fromfile(entry / "pixels.raw", np.uint8).reshape(-1, 8, 8, 3), entry


def compute_predicted_scores(directory, pixels):
    classifier = osr_bench.load(directory, trust=["harness"])
    return [prediction.score for prediction in classifier.predict(list(map(Image.fromarray, pixels)))]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("synthetic"))
    plain = workspace.run("approach=knn", FLOAT32)
    entries = {kind: workspace.list_entries(kind) for kind in ("networks", "features")}
    return workspace, plain, workspace.run("approach=knn", FLOAT32, *UNKNOWNS), entries


@pytest.fixture
def without_negatives(workspace):
    """The overrides of a protocol with three known classes, one unknown class and no negatives."""
    rng, arrays = np.random.default_rng(0), {"classes": np.array(list("abcd"))}
    for split in ("train", "test"):
        arrays[f"y_{split}"] = labels = np.arange(80) % 4
        colors = 150 * np.eye(4, 3)[labels, None, None]
        arrays[f"x_{split}"] = (colors + rng.integers(100, size=(80, 8, 8, 3))).astype(np.uint8)
    np.savez(workspace.root / "colors.npz", **arrays)
    return ["protocol=cifar10", f"data.root={workspace.root / 'colors.npz'}", "protocol.known=3", FLOAT32]


def test_ordinary_results_and_keys_are_unchanged(jobs):
    workspace, plain, synthetic, entries = jobs
    expected, actual = read_result(plain), read_result(synthetic)
    changed = {key for key in actual if actual[key] != expected[key]}
    assert changed == {"test_by_source", "synthetic_unknowns", "settings", "config"}
    scores = read_scores(synthetic)
    for name, values in read_scores(plain).items():
        np.testing.assert_array_equal(scores[name], values)
    assert workspace.list_entries("networks") == entries["networks"]
    assert len(set(workspace.list_entries("features")) - set(entries["features"])) == len(NAMES)


def test_sections_compare_test_knowns_with_the_stored_images(jobs):
    workspace, _, directory, _ = jobs
    result, scores = read_result(directory), read_scores(directory)
    known = np.array(scores["test_score"])[np.array(scores["test_target"]) >= 0]
    assert result["synthetic_unknowns"] == dict.fromkeys(NAMES, result["counts"]["test"]["unknown"])
    for name in NAMES:
        predicted = compute_predicted_scores(directory, read_images(workspace, "unknowns", name)[0])
        np.testing.assert_allclose(predicted, scores[f"{name}_score"], atol=1e-4)
        values = np.concatenate([known, scores[f"{name}_score"]])
        expected = roc_auc_score(np.arange(len(values)) < len(known), values)
        assert result["test_by_source"][name]["auroc"] == pytest.approx(expected)


def test_other_scorer_shares_images_that_lower_softmax_auroc(jobs):
    workspace = jobs[0]
    result = read_result(workspace.run("approach=msp", FLOAT32, *UNKNOWNS))
    assert len(workspace.list_entries("synthetic")) == len(NAMES)
    aurocs = {name: metrics["auroc"] for name, metrics in result["test_by_source"].items()}
    assert aurocs["adversarial"] < result["test"]["auroc"] and aurocs["fooling"] < aurocs["noise"]
    (images, entry), protocol = read_images(workspace, "unknowns", "adversarial"), load_protocol()
    rows = np.load(entry / "rows.npy")
    assert rows.tolist() == np.flatnonzero(protocol.get_labels("test") == -2).tolist()
    assert np.abs(images.astype(int) - protocol.splits["test"].inputs.pixels[rows, ..., None]).max() == 8


def test_report_separates_jobs_on_one_data_set(jobs):
    _, plain, synthetic, _ = jobs
    loaded, excluded = load_jobs([plain, synthetic])
    [data] = create_data_sets(loaded)
    assert not excluded and [len(run.jobs) for run in data.runs] == [1, 1]
    assert data.runs[0].setup != data.runs[1].setup
    for aggregate in map(Aggregate.from_comparison, create_comparisons(data)):
        assert all(
            s.name in run.result.sections for s in aggregate.sections for run in aggregate.parts[0].runs
        )
    curve = loaded[1].compute_curve(get_section("test_by_source/fooling"))
    assert curve.summary()["auroc"] == pytest.approx(loaded[1].result.test_by_source["fooling"].auroc)
    assert "test_by_source/noise" in set(osr_bench.load_results(synthetic)["section"])


def test_real_source_named_noise_is_read_from_the_test_split():
    scores = {"test_target": np.array([0, -2, -2]), "test_class": np.array([0, 1, 2])}
    rows = get_section("test_by_source/noise").select_rows(scores, ["", "svhn", "noise"])
    assert rows["class"].tolist() == [0, 2]


@pytest.mark.parametrize(
    "overrides",
    [
        ["approach=proser", "model=tiny_pretrained", "model.weights=finetune"],
        ["approach=distance", "data.min_area=0.5", "data.crop_fraction=0.7"],
        ["model=tiny_pretrained", "model.feature_dim=auto", "trainer.precision=bf16"],
    ],
)
def test_attack_raises_scores_on_every_kind_of_network(workspace, overrides):
    small = ["trainer.max_epochs=1", "proser.epochs=1", "trainer.limit_train_batches=3"]
    directory = workspace.run(*overrides, *UNKNOWNS, "synthetic.unknowns.count=20", *small)
    scores = {name: np.array(values) for name, values in read_scores(directory).items()}
    rows = np.load(read_images(workspace, "unknowns", "adversarial")[1] / "rows.npy")
    assert len(rows) == 20 and (scores["adversarial_score"] > scores["test_score"][rows]).all()
    assert scores["fooling_score"].mean() > scores["noise_score"].mean()


@pytest.mark.parametrize(
    "method", [("model=tiny", "approach=garbage"), ("model=tiny_pretrained", "approach=eos")]
)
def test_synthetic_negatives_train_and_never_validate(workspace, without_negatives, method):
    overrides = [*without_negatives, *method, *NEGATIVES, *UNKNOWNS, "trainer.max_epochs=1"]
    directory = workspace.run(*overrides)
    result = read_result(directory)
    assert result["synthetic_negatives"] == dict.fromkeys(NAMES, -(-result["counts"]["train"]["known"] // 4))
    assert result["network"]["monitor"] == "val/accuracy" and read_history(directory)[0]["val/auroc"] is None
    assert result["val"]["auroc"] is None and result["threshold"] is None
    assert min(read_scores(directory)["val_target"]) == 0
    with pytest.raises(InputError, match="negatives"):
        osr_bench.load(directory, trust=["harness"], fpr=0.1)
    negatives, unknowns = (read_images(workspace, role, "noise")[0] for role in ("negatives", "unknowns"))
    assert not {image.tobytes() for image in negatives} & {image.tobytes() for image in unknowns}
    images, entry = read_images(workspace, "negatives", "adversarial")
    dataset, rows = load_dataset(compose_job(*overrides).config), np.load(entry / "rows.npy")
    assert np.abs(images.astype(int) - dataset.protocol.splits["train"].inputs.pixels[rows]).max() == 8


@pytest.mark.parametrize(
    ("mode", "keeps_real", "count"), [("add", 1, 7), ("replace", 0, 7), ("fallback", 1, 0)]
)
def test_mode_chooses_the_training_negatives(tmp_path, mode, keeps_real, count):
    job = compose_job(
        *("approach=eos", "model=tiny", "data.image_size=8", f"cache_dir={tmp_path}"),
        *("protocol.synthetic_negatives=noise", "synthetic.negatives.count=7"),
        f"synthetic.negatives.mode={mode}",
    )
    dataset = load_dataset(job.config)
    network = create_stages(job, dataset).network
    module, data = network.build_module(["train", "val"], Runtime(dataset.store), for_training=True)
    train, counts = data.splits["train"], dataset.counts["train"]
    assert (train.labels >= 0).sum() == counts["known"]
    assert (train.labels < 0).sum() == keeps_real * counts["negative"] + count
    originals = dataset.get_sources(job.config)["train"][np.flatnonzero(dataset.labels["train"] >= 0)]
    np.testing.assert_array_equal(train.source[np.flatnonzero(train.labels >= 0)], originals)
    assert np.array_equal(data.splits["val"].labels, dataset.labels["val"])
    assert module.monitor == "val/confidence"


def test_settings_hold_only_what_is_used():
    def get_added_settings(*overrides):
        settings = compose_job(*overrides).settings
        return {key: value for key, value in settings.items() if "synthetic" in key}

    assert get_added_settings(*NEGATIVES, "synthetic.unknowns.epsilon=4") == {}
    assert get_added_settings("protocol.synthetic_unknowns=[fooling,noise,fooling]") == {
        "protocol.synthetic_unknowns": ["noise", "fooling"],
        "synthetic.unknowns.steps": 20,
    }
    assert get_added_settings("approach=evm", "base=eos", "protocol.synthetic_negatives=adversarial") == {
        "protocol.synthetic_negatives": ["adversarial"],
        "synthetic.negatives.epsilon": 8,
        "synthetic.negatives.steps": 20,
    }


def test_own_protocol_takes_the_setting_without_passing_it_to_its_loader(tmp_path):
    (tmp_path / "protocol").mkdir()
    (tmp_path / "protocol" / "own.yaml").write_text("name: own\nloader: my_package:load\nsize: 3\n")
    protocol = create_job(compose_config(["protocol=own", *UNKNOWNS], tmp_path)).config.protocol
    assert (protocol.synthetic_unknowns, protocol.arguments) == (NAMES, {"size": 3})


def test_stored_sweep_has_both_networks():
    grid = list_job_overrides(["sweep=synthetic", "protocol=cifar10"])
    first, last = (create_job(compose_config(grid[index])).settings for index in (0, -1))
    assert (first["base"], first["protocol.synthetic_unknowns"]) == ("softmax", NAMES)
    assert (last["base"], last["synthetic.negatives.mode"]) == ("eos", "fallback")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["protocol=text", UNKNOWNS[0]], "generates images, and protocol=text has text"),
        (["protocol=features", NEGATIVES[0]], "generates images, and protocol=features has features"),
        (["protocol.synthetic_unknowns=[rubbish]"], "'noise', 'fooling' or 'adversarial'"),
        (["synthetic.unknowns.epsilon=0.03"], "8 means 8/255"),
    ],
)
def test_invalid_settings_raise_input_error(overrides, message):
    with pytest.raises(InputError, match=message):
        compose_job(*overrides)


def test_adversarial_unknowns_need_test_unknowns(workspace, without_negatives):
    with pytest.raises(SystemExit, match="perturbed test unknowns, and this data has none"):
        workspace.run(*without_negatives[:2], "protocol.known=4", *UNKNOWNS)
