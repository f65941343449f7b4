import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from harness import load_test_inputs, read_history, read_result, read_scores, read_test_features

PHOTOS = ["protocol=folder", "data.root=photos", "protocol.unknown=[n01494475]"]
TEXTS = ["protocol=text", "data.root=texts.csv", "protocol.unknown=[d]", "data.allow_duplicates=true"]
LOCAL = ["model=transformers", "model.architecture=own", "trainer.precision=32"]
SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "initializer_range": 0.3,
}
WORDS = ["Cat", "cat", "dog", "Fox", "runs", "sleeps", "!"]


@pytest.fixture
def texts(workspace):
    rng = np.random.default_rng(0)
    rows = [f"{' '.join(rng.choice(WORDS, rng.integers(3, 20)))},{'abcd'[row % 4]}\n" for row in range(80)]
    Path("texts.csv").write_text("text,label\n" + "".join(rows))


def save_text_model(model_class, **settings):
    vocabulary = {
        word: index for index, word in enumerate(["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    }
    tokenizer = transformers.BertTokenizer(vocabulary, do_lower_case=False, model_max_length=16)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(vocab_size=12, pad_token_id=1, **SIZES, **settings)).eval()
    model.save_pretrained("own")
    tokenizer.save_pretrained("own")
    return lambda text: model(
        **tokenizer(text, return_tensors="pt", truncation=True, return_token_type_ids=False)
    )


def save_vision_model(model_class, **settings):
    torch.manual_seed(0)
    model = model_class(transformers.ViTConfig(image_size=8, patch_size=4, **SIZES, **settings)).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 8, "width": 8}, image_mean=[0.2, 0.5, 0.7])
    model.save_pretrained("own")
    processor.save_pretrained("own")
    return model, lambda images: model(**processor(images, return_tensors="pt"))


@pytest.mark.parametrize("pooling", ["null", "cls", "max", "last", "pooler"])
def test_text_embeddings_equal_those_of_each_text_alone(workspace, texts, pooling):
    run_model = save_text_model(transformers.BertModel)
    job = workspace.run(*TEXTS, *LOCAL, f"model.pooling={pooling}")
    for text, actual in zip(load_test_inputs(job), read_test_features(job), strict=True):
        states = (outputs := run_model(text)).last_hidden_state[0]
        expected = {
            "null": states.mean(0),
            "cls": states[0],
            "max": states.amax(0),
            "last": states[-1],
            "pooler": outputs.pooler_output[0],
        }
        assert actual == pytest.approx(expected[pooling].tolist(), abs=1e-4)


@pytest.mark.parametrize("name", ["Bert", "Roberta", "GPT2"])
def test_text_classifier_keeps_its_logits_and_maps_its_labels(workspace, texts, name):
    model_class = getattr(transformers, f"{name}ForSequenceClassification")
    run_model = save_text_model(model_class, id2label=dict(enumerate("DCxBA")))
    job = workspace.run(*TEXTS, *LOCAL, "model.weights=pretrained", "approach=maxlogit")
    scores, labels = torch.cat([run_model(text).logits for text in load_test_inputs(job)])[:, [4, 3, 1]].max(
        dim=1
    )
    assert read_scores(job)["test_score"] == pytest.approx(scores.tolist(), abs=1e-4)
    assert read_scores(job)["test_label"] == labels.tolist()
    assert read_result(job)["pretraining_overlap"] == {"negative": [], "unknown": ["d"]}


def test_letter_case_is_part_of_the_keys_although_the_fingerprint_ignores_it(workspace, texts):
    save_text_model(transformers.BertModel)
    first = workspace.run(*TEXTS, *LOCAL)
    Path("texts.csv").write_text(Path("texts.csv").read_text().replace("Cat", "cat"))
    second = workspace.run(*TEXTS, *LOCAL)
    assert read_result(first)["data_fingerprint"] == read_result(second)["data_fingerprint"]
    assert not np.allclose(read_test_features(first), read_test_features(second), atol=0.01)


def test_fine_tuning_changes_the_encoder(workspace, texts):
    save_text_model(transformers.BertModel)
    frozen = workspace.run(*TEXTS, *LOCAL)
    tuned = workspace.run(*TEXTS, *LOCAL, "model.weights=finetune", "model.feature_dim=null")
    assert len(read_history(tuned)) == 2
    assert 0 < np.abs(read_test_features(tuned) - read_test_features(frozen)).max() < 2


@pytest.mark.parametrize("source", ["directory", "checkpoint"])
def test_image_classifier_keeps_its_logits(workspace, photos, source):
    model, run_model = save_vision_model(transformers.ViTForImageClassification, num_labels=4)
    overrides = ["model.weights=pretrained"]
    if source == "checkpoint":  # With the keys that the library stores, on an architecture with another head.
        Path("own/model.safetensors").rename("own.safetensors")
        save_vision_model(transformers.ViTModel)
        overrides = ["model.checkpoint=own.safetensors"]
    job = workspace.run(*PHOTOS, *LOCAL, *overrides, "model.class_map=sorted", "approach=maxlogit")
    assert read_scores(job)["test_score"] == pytest.approx(
        run_model(load_test_inputs(job)).logits.amax(1).tolist(), abs=1e-3
    )
    torch.save(dict(list(model.state_dict().items())[1:]) | {"other": torch.ones(1)}, "bad.pt")
    with pytest.raises(
        SystemExit, match=r"Missing keys \(1\): vit.embeddings.cls_token. Unexpected keys \(1\): other"
    ):
        workspace.run(*PHOTOS, *LOCAL, "model.checkpoint=bad.pt")


def test_a_pooler_without_weights_is_not_used(workspace, photos):
    model, _ = save_vision_model(transformers.ViTForMaskedImageModeling, encoder_stride=4)
    job, processor = workspace.run(*PHOTOS, *LOCAL), transformers.ViTImageProcessorPil.from_pretrained("own")
    expected = model.vit(**processor(load_test_inputs(job), return_tensors="pt")).last_hidden_state[:, 0]
    assert read_test_features(job) == pytest.approx(expected.detach().numpy(), abs=1e-3)
    with pytest.raises(SystemExit, match=r"Missing keys \(2\): pooler"):
        workspace.run(*PHOTOS, *LOCAL, "model.pooling=pooler")
    assert (
        read_result(workspace.run(*PHOTOS, *LOCAL, "data.image_size=16"))["settings"]["data.image_size"] == 16
    )


def test_dual_encoder_gives_its_image_embeddings(workspace, photos):
    vision = SIZES | {"image_size": 8, "patch_size": 4}
    model = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=SIZES, vision_config=vision, projection_dim=6)
    )
    processor = transformers.CLIPImageProcessorPil(
        size={"shortest_edge": 8}, crop_size={"height": 8, "width": 8}
    )
    model.save_pretrained("own")
    processor.save_pretrained("own")
    job = workspace.run(*PHOTOS, *LOCAL)
    outputs = model.eval()(
        input_ids=torch.ones(1, 2, dtype=int), **processor(load_test_inputs(job), return_tensors="pt")
    )
    assert read_test_features(job) == pytest.approx(outputs.image_embeds.detach().numpy(), abs=0.01)


def test_unusable_models_are_errors_before_any_work(workspace, photos, texts, monkeypatch):
    save_text_model(transformers.BertModel)
    for overrides, message in [
        ([*PHOTOS, *LOCAL], "own reads text, and the protocol has images"),
        ([*TEXTS, *LOCAL, "model.weights=pretrained"], "own has no head"),
        ([*TEXTS, *LOCAL, "model.weights=scratch"], "needs model.weights=pretrained, frozen or finetune"),
        ([*TEXTS, *LOCAL, "model.pooling=sum"], "Expected model.pooling to be one of"),
        ([*TEXTS, *LOCAL, "model.architecture=./absent/model"], "cannot load ./absent/model"),
        (
            [*PHOTOS, "model=timm", "model.architecture=absent", "model.weights=pretrained"],
            "timm cannot find absent",
        ),
    ]:
        with pytest.raises(SystemExit, match=message):
            workspace.run(*overrides)
    Path("own/custom.py").write_text("open('executed', 'w').close()")
    Path("own/config.json").write_text(
        json.dumps({"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}})
    )
    with pytest.raises(SystemExit, match=r"set model\.trust_remote_code=true"):
        workspace.run(*TEXTS, *LOCAL)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SystemExit, match=r"\[transformers\] extra"):
        workspace.run(*PHOTOS, *LOCAL)
    assert not (
        Path("executed").exists()
        or workspace.list_entries("backbones")
        or workspace.list_entries("checksums")
    )


def test_a_masked_autoencoder_sees_every_patch(workspace, photos):
    save_vision_model(transformers.ViTModel)
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(image_size=8, patch_size=4, **SIZES)).eval()
    model.save_pretrained("own")
    job, processor = workspace.run(*PHOTOS, *LOCAL), transformers.ViTImageProcessorPil.from_pretrained("own")
    model = transformers.ViTMAEModel.from_pretrained("own", mask_ratio=0.0)
    expected = model(**processor(load_test_inputs(job), return_tensors="pt")).last_hidden_state[:, 0]
    assert read_test_features(job) == pytest.approx(expected.detach().numpy(), abs=1e-3)


def test_outputs_must_depend_on_the_text_and_not_on_the_padding(workspace, texts):
    save_text_model(transformers.GPT2Model)
    with pytest.raises(SystemExit, match="gives different inputs the same output"):
        workspace.run(*TEXTS, *LOCAL, "model.pooling=cls")
    config = transformers.SiglipConfig(text_config=SIZES | {"vocab_size": 12}, vision_config=SIZES)
    transformers.SiglipModel(config).save_pretrained("own")
    with pytest.raises(SystemExit, match="depends on the padding"):
        workspace.run(*TEXTS, *LOCAL)


def test_the_encoder_of_a_sequence_to_sequence_model_loads_alone(workspace, texts):
    save_text_model(transformers.BertModel)
    config = transformers.T5Config(vocab_size=12, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    transformers.T5EncoderModel(config).save_pretrained("own")
    assert read_test_features(workspace.run(*TEXTS, *LOCAL)).shape[1] == 8
