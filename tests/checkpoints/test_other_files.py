"""Tests which files `checkpoints.save` copies beside the weights, and what it calls the weights' own."""

import json

import numpy as np
import pytest

from interop import checkpoints, safetensors
from oracles.checkpoints import write_model
from support import needs_posix

WEIGHTS = {"q_proj.weight": np.ones((4, 32), np.float32), "k_proj.weight": np.ones((4, 32), np.float32)}


def add_files(folder, *names, text="{}"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_after_saving(path, folder, **options):
    checkpoints.save(folder, checkpoints.open(path), **options)
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("config", [None, {}])
def test_all_that_makes_the_model_is_kept_and_nothing_else(tmp_path, config):
    source = write_model(tmp_path / "in", WEIGHTS, config)
    kept = ["LICENSE", "README.md", "bpe.codes", "entity_vocab.json", "tokenizer.bin", "sentence_bert_config.json"]
    kept += ["1_Pooling/config.json", "2_Dense/model.safetensors", "additional_chat_templates/tools.jinja"]
    left = ["pytorch_model.bin", "tf_model.h5", "flax_model.msgpack", "rust_model.ot", "model.onnx", "optimizer.pt"]
    left += ["pytorch_model.bin.index.json", ".env", ".git/config", "onnx/config.json", "1_Pooling/.secret"]
    add_files(source, *kept, *left, "recipe.yaml", "train.py", "2_Dense/hook.py")
    modules = [{"path": path} for path in ("", "1_Pooling", "2_Dense", "3_Normalize")]
    add_files(source, "modules.json", text=json.dumps(modules))
    expected = {*kept, "modules.json", "model.safetensors", *(["config.json"] if config is not None else [])}
    assert files_after_saving(source, tmp_path / "a") == expected
    assert files_after_saving(source / "model.safetensors", tmp_path / "b") == expected


@pytest.mark.parametrize("config", ["config.json", "tokenizer_config.json"])
def test_python_files_go_only_with_an_auto_map(tmp_path, config):
    add_files(source := write_model(tmp_path / "in", WEIGHTS, {}), "modeling.py")
    assert "modeling.py" not in files_after_saving(source, tmp_path / "a")
    add_files(source, config, text='{"auto_map": {"AutoModel": "modeling.Model"}}')
    assert "modeling.py" in files_after_saving(source, tmp_path / "b")


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "model.pt", "model.old.safetensors", "fold-1-of-5.safetensors"]
)
def test_nothing_is_copied_from_beside_a_file_that_merely_lies_there(tmp_path, monkeypatch, name):
    add_files(tmp_path / "in", "config.json", "local_settings.py", "notes.txt", "tokenizer.json")
    safetensors.save(tmp_path / "in" / name, WEIGHTS)
    monkeypatch.chdir(tmp_path / "in")
    assert files_after_saving(name, tmp_path / "out") == {"config.json", "model.safetensors"}


@pytest.mark.parametrize("path", ["../private", "/absolute", ".git", pytest.param("link", marks=needs_posix), 7])
def test_a_module_outside_the_folder_is_refused(tmp_path, path):
    add_files(tmp_path, "private/key")
    add_files(source := write_model(tmp_path / "in", WEIGHTS), "modules.json", text=json.dumps([{"path": path}]))
    if path == "link":
        (source / "link").symlink_to(tmp_path / "private")
    with pytest.raises(ValueError, match=r"modules\.json is damaged"):
        files_after_saving(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("adapter_model", ["adapter_model.safetensors"]),
        (
            "diffusion_pytorch_model.fp16",
            [
                *(f"diffusion_pytorch_model-0000{number}-of-00002.safetensors" for number in (1, 2)),
                "diffusion_pytorch_model.safetensors.index.json",
            ],
        ),
    ],
)
def test_the_files_keep_the_stem_that_their_loader_needs(tmp_path, name, saved):
    add_files(source := tmp_path / "in", "tokenizer.json")
    safetensors.save(source / f"{name}.safetensors", WEIGHTS)
    assert files_after_saving(source, tmp_path / "a", max_shard_size=1) == {"tokenizer.json", *saved}
    assert files_after_saving(tmp_path / "a" / saved[0], tmp_path / "b", max_shard_size=1) == {"tokenizer.json", *saved}
    with pytest.raises(ValueError, match="does not read compressed-tensors' schemes"):
        files_after_saving(source, tmp_path / "c", scheme="fp8")


def test_an_adapter_beside_its_model_is_kept(tmp_path):
    add_files(source := write_model(tmp_path / "in", WEIGHTS), "adapter_config.json", "adapter_model.safetensors")
    assert len(files_after_saving(source, tmp_path / "out")) == 3


@pytest.mark.parametrize("config", [{"_diffusers_version": "0.30"}, {"pretrained_cfg": {}}])
def test_another_librarys_config_gains_no_key_and_no_scheme(tmp_path, config):
    source = write_model(tmp_path / "in", WEIGHTS, config)
    files_after_saving(source, tmp_path / "a", dtype="float16")
    assert checkpoints.open(tmp_path / "a").config == config
    with pytest.raises(ValueError, match=r"this model is for (diffusers|timm)"):
        files_after_saving(source, tmp_path / "b", scheme="fp8", include="*")


def test_nothing_is_copied_from_a_folder_of_downloads(tmp_path):
    add_files(source := write_model(tmp_path / "in", WEIGHTS, None), "notes.txt", "bank.json")
    assert files_after_saving(source / "model.safetensors", tmp_path / "out") == {"model.safetensors"}


def test_further_adapters_are_kept_and_a_trainers_checkpoints_are_not(tmp_path):
    kept = ["adapter_config.json", "other/adapter_config.json", "other/adapter_model.safetensors"]
    left = ["checkpoint-5/adapter_config.json", "checkpoint-5/trainer_state.json", "training_args.bin"]
    add_files(tmp_path / "in", *kept, *left)
    torch = pytest.importorskip("torch")
    torch.save({"lora_A.weight": torch.ones(2, 2)}, tmp_path / "in/adapter_model.bin")
    assert files_after_saving(tmp_path / "in", tmp_path / "out") == {*kept, "adapter_model.safetensors"}


def test_torchs_usual_file_beats_other_safetensors(tmp_path):
    add_files(tmp_path / "in", "config.json")
    torch = pytest.importorskip("torch")
    torch.save({"q_proj.weight": torch.ones(2, 2)}, tmp_path / "in/pytorch_model.bin")
    safetensors.save(tmp_path / "in/adapter.fra.safetensors", {"adapter.weight": np.ones(2, np.float32)})
    assert "adapter.fra.safetensors" in files_after_saving(tmp_path / "in", tmp_path / "out")
    assert list(checkpoints.open(tmp_path / "out")) == ["q_proj.weight"]


@needs_posix
def test_a_broken_link_is_an_error(tmp_path):
    (write_model(tmp_path / "in", WEIGHTS, {}) / "tokenizer.json").symlink_to("gone")
    with pytest.raises(FileNotFoundError, match=r"tokenizer\.json"):
        files_after_saving(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_of_an_unknown_library_is_quantised_only_on_request(tmp_path):
    source = write_model(tmp_path / "in", WEIGHTS, {"width": 32})
    with pytest.raises(ValueError, match=r"no model_type.*include="):
        files_after_saving(source, tmp_path / "out", scheme="fp8")
    files_after_saving(source, tmp_path / "out", scheme="fp8", include="q_proj.weight")
    assert checkpoints.open(tmp_path / "out").scheme == "compressed-tensors"
