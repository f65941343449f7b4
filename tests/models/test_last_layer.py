"""TEXTOIR's classifier, on a small BERT."""

import numpy as np
import pytest
import torch
import transformers
from harness import load_test_inputs, read_history, read_result, read_scores, read_test_features
from safetensors.torch import load_file

import osr_bench
from osr_bench.protocols.loaders.intent import list_intents
from osr_bench.training import frozen_layers

WORDS = list_intents("stackoverflow", 0)[:6]
INTENT = ["protocol=intent", "protocol.dataset=stackoverflow", "protocol.known_ratio=0.15", "data.root=data"]
MODEL = ["model=textoir", "model.architecture=own", "model.last_layer.length=9", "trainer.precision=32"]
QUICK = [*INTENT, *MODEL, "optimizer.lr=0.01", "optimizer.warmup_epochs=0", "data.batch_size=8"]


@pytest.fixture
def tokenizer(workspace):
    rng = np.random.default_rng(0)
    (workspace.root / "data").mkdir()
    for name in ("train", "dev", "test"):
        rows = [f"{n} {' '.join(rng.choice(WORDS, rng.integers(1, 10)))}\t{n}\n" for n in WORDS * 6]
        (workspace.root / f"data/{name}.tsv").write_text("text\tlabel\n" + "".join(rows))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = transformers.BertTokenizer({token: index for index, token in enumerate(tokens)})
    tokenizer.save_pretrained("own")
    save_model(transformers.BertModel)
    return tokenizer


def save_model(model_class):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    model_class(model_class.config_class(vocab_size=11, initializer_range=0.3, **sizes)).save_pretrained(
        "own"
    )


def test_features_equal_those_of_the_whole_model_with_the_trained_last_layer(workspace, tokenizer):
    job = workspace.run("recipe=textoir_msp", *QUICK)
    [entry] = workspace.list_entries("networks")
    weights, model = load_file(entry / "weights.safetensors"), transformers.AutoModel.from_pretrained("own")
    assert not any(name.startswith("network.early") for name in weights)
    layer = model.encoder.layer[-1]
    trained = {name: weights[f"network.late.layer.{name}"] for name in layer.state_dict()}
    assert not torch.equal(trained["output.dense.weight"], layer.output.dense.weight)
    layer.load_state_dict(trained)
    texts = load_test_inputs(job)
    inputs = tokenizer(texts, padding="max_length", truncation=True, max_length=9, return_tensors="pt")
    pooled = model(**inputs).last_hidden_state.mean(dim=1).detach()
    expected = (pooled @ weights["network.late.dense.weight"].T + weights["network.late.dense.bias"]).tanh()
    assert read_test_features(job) == pytest.approx(expected.numpy(), abs=1e-4)
    assert read_result(job)["threshold"] == {"rule": "probability", "value": 0.5}


def test_cache_does_not_change_training_and_frozen_dropout_does(workspace, tokenizer, monkeypatch):
    def get_losses(*overrides):
        history = read_history(workspace.run("recipe=textoir", *QUICK, *overrides))
        return [row["train/loss"] for row in history]

    cached = get_losses()
    assert get_losses("model.last_layer.frozen_dropout=true") != pytest.approx(cached, rel=1e-4)
    monkeypatch.setattr(frozen_layers, "MAX_CACHED_BYTES", 0)
    assert get_losses("cache_dir=other") == pytest.approx(cached, rel=1e-4)


def test_adb_stops_early_keeps_the_network_and_exports(workspace, tokenizer):
    job = workspace.run("recipe=adb", *QUICK, "adb.epochs=100", "trainer.early_stop_epochs=2")
    result, values = read_result(job), [row["val/macro_f1"] for row in read_history(job)]
    assert result["network"]["best_epoch"] == np.argmax(values) + 1 == len(values) - 2
    assert result["val"]["macro_f1"] == pytest.approx(max(values))
    first, second = (load_file(entry / "weights.safetensors") for entry in workspace.list_entries("networks"))
    assert all(torch.equal(first[name], second[name]) for name in first if ".late." in name)
    osr_bench.load(job).export("export")
    scores = [decision.score for decision in osr_bench.load("export").predict(load_test_inputs(job))]
    assert scores == pytest.approx(read_scores(job)["test_score"], abs=1e-4)


def test_model_with_other_layer_inputs_is_refused(workspace, tokenizer):
    save_model(transformers.MPNetModel)
    with pytest.raises(SystemExit, match="built like BERT, got MPNetModel"):
        workspace.run("recipe=textoir", *QUICK)
