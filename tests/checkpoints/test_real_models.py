"""Saves published models from Hugging Face, and compares what their own loaders make of the source and the result."""

import pytest
import torch

from interop import checkpoints

pytestmark = [pytest.mark.neighbours, pytest.mark.slow]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = torch.arange(2000, 2012)[None]


def download(name):
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return snapshot_download(name, allow_patterns=files, ignore_patterns=["onnx/*", "openvino/*", "coreml/*"])


@pytest.fixture
def transformers():
    pytest.importorskip("compressed_tensors")
    torch.manual_seed(0)
    return pytest.importorskip("transformers")


def error_of(got, expected):
    return float((got.float() - expected.float()).norm() / expected.float().norm())


@pytest.mark.usefixtures("transformers")
def test_sentence_transformers_gives_the_same_embeddings(tmp_path):
    library = pytest.importorskip("sentence_transformers")

    def embeddings(folder):
        model = library.SentenceTransformer(str(folder), device="cpu")
        return model.encode(["A checkpoint is a model.", "The river runs."], convert_to_tensor=True)

    expected = embeddings(source := download(MINILM))
    for scheme, tolerance in ((None, 0), ("fp8", 0.1), ("int4", 0.4)):
        checkpoints.save(tmp_path / str(scheme), checkpoints.open(source), scheme=scheme)
        assert checkpoints.open(tmp_path / str(scheme)).scheme == (scheme and "compressed-tensors")
        assert error_of(embeddings(tmp_path / str(scheme)), expected) <= tolerance


@torch.no_grad()
def test_peft_loads_the_same_adapter(tmp_path, transformers):
    peft = pytest.importorskip("peft")
    settings = peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False)
    adapted = peft.get_peft_model(transformers.AutoModel.from_pretrained(source := download(MINILM)), settings).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    checkpoints.save(tmp_path / "saved", checkpoints.open(tmp_path / "adapter"), max_shard_size=10_000)
    base = transformers.AutoModel.from_pretrained(source)
    plain = base(TOKENS)[0]
    outputs = peft.PeftModel.from_pretrained(base, tmp_path / "saved")(TOKENS)[0]
    assert (torch.equal(outputs, adapted(TOKENS)[0]), torch.equal(outputs, plain)) == (True, False)


def test_a_quantised_t5_generates_the_same_translation(tmp_path, transformers):
    checkpoints.save(tmp_path, checkpoints.open(download("google-t5/t5-small")), scheme="fp8")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    inputs = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt")
    (tokens,) = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path).generate(**inputs, max_new_tokens=8)
    assert tokenizer.decode(tokens, skip_special_tokens=True) == "Das Haus ist wunderbar."


@torch.no_grad()
def test_a_quantised_whisper_gives_nearly_the_same_logits(tmp_path, transformers):
    checkpoints.save(tmp_path, checkpoints.open(source := download("openai/whisper-tiny")), scheme="fp8_block")
    inputs = {"input_features": torch.randn(1, 80, 3000) / 2, "decoder_input_ids": torch.tensor([[50258, 50259]])}
    loader = transformers.AutoModelForSpeechSeq2Seq
    got, expected = (loader.from_pretrained(folder)(**inputs).logits for folder in (tmp_path, source))
    assert 0 < error_of(got, expected) < 0.25


@pytest.mark.parametrize(("scheme", "tolerance"), [("fp8", 0.1), ("int4", 0.4)])
def test_each_tower_of_clip_loads_alone(tmp_path, transformers, scheme, tolerance):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4}
    text, vision = sizes | {"vocab_size": 2048}, sizes | {"image_size": 32, "patch_size": 16}
    transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision)).save_pretrained(
        tmp_path / "a"
    )
    checkpoints.save(tmp_path / "b", checkpoints.open(tmp_path / "a"), scheme=scheme)
    for tower, x in ((transformers.CLIPTextModel, TOKENS), (transformers.CLIPVisionModel, torch.randn(1, 3, 32, 32))):
        expected, got = (tower.from_pretrained(tmp_path / name)(x)[0].detach() for name in "ab")
        assert error_of(got, expected) <= tolerance
