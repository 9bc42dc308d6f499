"""Writes `interop/checkpoints/model_types.json`, the table of the models that `checkpoints.save` knows to load.

    python tests/checkpoints/survey_model_types.py JOURNAL [MODEL_TYPE ...]

For each type that the installed transformers offers, it builds a tiny random model, finds its linear layers, saves it
in each scheme, and loads it back. A scheme holds if the config's targets match exactly the quantised layers, every
loaded tensor is the original but for rounding, and the outputs are those of a float model with the same values. Where
mlx-lm has the type, its conversion is saved and loaded too. It needs the `neighbours` extra and mlx-lm.

Each type runs in a forked process, with limits on time and memory. Its result is added to the file JOURNAL, so a run
that is stopped goes on where it was. The types that are named are tried again, and no others.
"""

import contextlib
import copy
import importlib
import json
import os
import re
import resource
import signal
import sys
import tempfile
import warnings
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
import transformers
from compressed_tensors.utils.match import match_named_modules

sys.path.insert(0, str(Path(__file__).parents[1]))

from interop import checkpoints
from interop.checkpoints import _model_types
from interop.checkpoints._model_types import template_of
from interop.checkpoints._schemes import SCHEMES
from interop.checkpoints._selection import is_router
from oracles.tiny_models import VARIANTS, model_class_of, run, tiny_model

SECONDS, MEMORY_BYTES = 30, 6 << 30  # for one type
# The largest relative error of a weight that is only rounded. A misread one is off by about 1 or more.
ROUNDING = {"fp8": 0.05, "fp8_block": 0.05, "int4": 0.2, "mxfp4": 0.2, "nvfp4": 0.2}


def fingerprint(tensor):
    """Return what tells one random matrix from all others."""
    return tuple(tensor.shape), *tensor[:2, :8].flatten().tolist(), float(tensor[-1, -1])


def block_layers(model):
    """Return the names of the linear layers in the base model's repeated blocks, by the fingerprints of their weights.

    Routers, heads, tied layers and those that transformers keeps in float32 are left out.
    """
    uses = defaultdict(int)
    for _, parameter in model.named_parameters(remove_duplicate=False):
        uses[parameter] += 1
    in_base = set(model.base_model.modules())
    kept_wide = [*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())]
    return {
        fingerprint(module.weight): name
        for name, module in model.named_modules()
        if type(module).__name__ in ("Linear", "FalconLinear")
        and module in in_base
        and uses[module.weight] == 1
        and min(module.weight.shape) > 1
        and indices_of(name)
        and not any(is_router(part) or re.search("head|_embed$|classifier", part) for part in name.split("."))
        and not any(re.search(rf"(^|\.){pattern}(\.|$)", name) for pattern in kept_wide)
    }


def indices_of(layer):
    return [part for part in layer.split(".")[:-1] if part.isdecimal()]


def find_layers(model, stored):
    """Return a row of the table for a model and its stored tensors, and the loaded name of each stored linear layer."""
    prefix, linear = model.base_model_prefix or "model", block_layers(model)
    modules = dict(model.named_modules())
    has_stacks = any(parameter.ndim == 3 and "experts" in name for name, parameter in model.named_parameters())
    fates, loaded_names = defaultdict(set), {}
    for name, tensor in stored.items():
        if tensor.ndim != 2 or not name.endswith(".weight") or not tensor.numel():
            continue
        layer = name.removesuffix(".weight")
        template, loaded = template_of(layer, prefix), linear.get(fingerprint(tensor))
        if loaded is None or indices_of(loaded) != indices_of(layer):
            is_stacked = has_stacks and layer not in modules and re.search(r"\.experts\.\d+\.", name)
            fates[template].add("experts" if is_stacked else "float")
            continue
        loaded_names[layer] = loaded
        new_name = re.sub(r"(?<![^.])\d+(?=\.)", "#", loaded.removeprefix(f"{prefix}."))
        fates[template].add("layers" if template_of(loaded, prefix) == template else f"={new_name}")
    row = {"prefix": prefix, "layers": [], "renamed": {}, "experts": []}
    for template, (fate, *others) in fates.items():
        if others or fate == "float" or "." not in template:
            continue
        if fate.startswith("="):
            row["renamed"][template] = fate[1:]
        else:
            row[fate].append(template)
    return row, loaded_names


def grouped(templates):
    """Return templates as the table lists them: for each module, the names of its layers."""
    groups = defaultdict(list)
    for template in sorted(set(templates)):
        module, _, layer = template.rpartition(".")
        groups[module].append(layer)
    return {module: " ".join(layers) for module, layers in groups.items()}


def as_table_row(found, schemes, **more):
    """Return a row as the table has it, without the fields that have their default values."""
    row = {
        "prefix": found["prefix"] if found["prefix"] != "model" and (found["layers"] or found["renamed"]) else None,
        **more,
        "layers": grouped(found["layers"]),
        "renamed": dict(sorted(found["renamed"].items())),
        "experts": grouped(found["experts"]),
    }
    return {"schemes": " ".join(schemes)} | {key: value for key, value in row.items() if value}


def error_of(got, expected):
    return float((got.float() - expected.float()).norm() / expected.float().norm().clamp_min(1e-30))


def load(model, folder):
    """Load a folder as a model of the same class, and fail if transformers reports a missing or a misshapen tensor."""
    loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"], f"missing {sorted(report['missing_keys'])[:3]}"
    assert not report["mismatched_keys"], f"misshapen {sorted(report['mismatched_keys'])[:3]}"
    return loaded


def compare(loaded, model, state, tolerance, can_run):
    """Fail unless `loaded` has the tensors in `state` but for rounding, and runs as `model` does with its values."""
    outputs = run(loaded) if can_run else None
    if hasattr(loaded, "ct_decompress_hook"):  # it decodes lazily, and has not been called
        loaded.hf_quantizer.compressor.decompress_model(loaded)
    got = loaded.state_dict()
    for name, tensor in state.items():
        assert got[name].shape == tensor.shape, f"{name} has another shape"
        if not torch.equal(got[name], tensor):
            assert error_of(got[name], tensor) < (tolerance if tensor.ndim > 1 else 0.01), f"{name} has other values"
    if can_run:
        model.load_state_dict({name: got[name] for name in state})
        assert error_of(outputs, run(model)) < 0.02, "other outputs"


def check_targets(model, folder, loaded_names):
    """Fail unless the saved targets match the model's quantised linear layers, and no other."""
    saved = checkpoints.open(folder)
    targets = saved.config["quantization_config"]["config_groups"]["group_0"]["targets"]
    matches = match_named_modules(model, targets)
    matched = {name for name, module in matches if isinstance(module, torch.nn.Linear | torch.nn.Embedding)}
    quantized = {new for old, new in loaded_names.items() if saved[f"{old}.weight"]._is_quantized}
    assert matched == quantized, f"the targets mistake {sorted(matched ^ quantized)[:3]}"


def through_mlx(source, folder):
    """Convert a model as mlx-lm does, and save that as floats. Return False if mlx-lm lacks its type."""
    from mlx_lm import utils

    config = json.loads((source / "config.json").read_text())
    try:
        utils._get_classes(config)
    except ValueError:
        return False
    # mlx-lm reads the older keys that published configs have.
    rope = config.get("rope_parameters") or {}
    older = {"partial_rotary_factor": rope["partial_rotary_factor"]} if "partial_rotary_factor" in rope else {}
    older |= {
        "rope_scaling": None,
        "mlp_bias": False,
        "rope_theta": rope.get("rope_theta", 10_000),
        "n_ctx": config.get("n_positions"),
    }
    if {"hidden_size", "num_attention_heads"} <= config.keys():
        older["head_dim"] = config["hidden_size"] // config["num_attention_heads"]
    converted, _ = utils.load_model(source, model_config=older | config)
    utils.save_model(folder / "mlx", converted)
    utils.save_config(config, folder / "mlx/config.json")
    checkpoints.save(folder / "from mlx", checkpoints.open(folder / "mlx"))
    return True


def survey_variant(model_type, settings, folder, schemes, with_mlx, lazy):
    """Try one model of a type. Return its layers, whether it could be run, and the fault of each trial that failed."""
    tiny_model(model_type, settings).save_pretrained(folder / "source")
    model = model_class_of(model_type).from_pretrained(folder / "source")
    state = copy.deepcopy(model.state_dict())
    found, loaded_names = find_layers(model, safetensors.torch.load_file(folder / "source/model.safetensors"))
    try:
        can_run = error_of(run(model), run(model)) == 0
    except Exception:  # it needs inputs of its own kind, or large ones
        can_run = False
    assert not (lazy and model.config.is_encoder_decoder), "its `generate` calls the encoder before the whole model"
    source, faults = checkpoints.open(folder / "source"), {}
    candidate = {source.config["model_type"]: as_table_row(found, SCHEMES, lazy=lazy, mlx=True)}
    with mock.patch.object(_model_types, "read_table", return_value=candidate):
        for scheme in schemes:
            try:
                checkpoints.save(folder / scheme, source, scheme=scheme)
                check_targets(model, folder / scheme, loaded_names)
                compare(load(model, folder / scheme), model, state, ROUNDING[scheme], can_run)
            except Exception as error:
                faults[scheme] = f"{type(error).__name__}: {error}"[:200]
        try:
            if with_mlx and through_mlx(folder / "source", folder):
                compare(load(model, folder / "from mlx"), model, state, 0.01, can_run)
            else:
                faults["mlx"] = "not converted"
        except Exception as error:
            faults["mlx"] = f"{type(error).__name__}: {error}"[:200]
    return found, can_run, faults


def survey(model_type, schemes=tuple(SCHEMES), with_mlx=True, lazy=False):
    """Return the table's row for a type, and the fault of each trial that failed. Every variant of it must hold."""
    merged, faults, can_run = {"layers": [], "renamed": {}, "experts": []}, {}, True
    for settings in ({}, *VARIANTS.get(model_type, ())):
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            found, runs, failed = survey_variant(model_type, settings, Path(folder), schemes, with_mlx, lazy)
        merged = found | {
            "layers": merged["layers"] + found["layers"],
            "renamed": merged["renamed"] | found["renamed"],
            "experts": merged["experts"] + found["experts"],
        }
        faults, can_run = failed | faults, can_run and runs
    held = [scheme for scheme in schemes if scheme not in faults]
    compared = None if can_run or not held else "weights"
    return as_table_row(merged, held, lazy=lazy, mlx="mlx" not in faults, compared=compared), faults


def survey_both_ways(model_type):
    """Survey a type as it is decoded on loading, and then lazily if some scheme fails. Return the better result."""
    row, faults = survey(model_type)
    expected_to_fail = {"fp8_block", "nvfp4"} if "experts" in row else set()  # experts are decoded on loading anyway
    if row.keys() & {"layers", "renamed"} and faults.keys() - {"mlx"} - expected_to_fail:
        with contextlib.suppress(AssertionError):
            lazy_row, lazy_faults = survey(model_type, lazy=True)
            if len(lazy_faults) < len(faults):
                return lazy_row, lazy_faults
    return row, faults


def survey_in_child(model_type, journal):
    """Survey a type in a forked process, and add its row, or why it has none, to the journal."""

    def record(**result):
        with open(journal, "a") as file:
            print(json.dumps({"type": model_type} | result), file=file)

    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            record(error=f"ended with status {status}")
        return
    try:
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_BYTES,) * 2)
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        row, faults = survey_both_ways(model_type)
        record(row=row, faults=faults)
    except Exception as error:
        record(error=f"{type(error).__name__}: {error}"[:200])
    finally:
        os._exit(0)


def read_journal(journal):
    """Return the last result for each type."""
    lines = journal.read_text().splitlines() if journal.exists() else []
    return {result["type"]: result for result in map(json.loads, lines)}


def write_table(results):
    """Write the table with a line for each type. A row that an earlier type has too is given as that type's name."""
    lines, first_with = [], {}
    for name, result in sorted(results.items(), key=lambda item: (len(item[0]), item[0])):
        if "row" in result:
            text = json.dumps(result["row"])
            first = first_with.setdefault(text, name)
            lines.append(f"{json.dumps(name)}: {text if first == name else json.dumps(first)}")
    versions = {name: metadata.version(name) for name in ("transformers", "compressed-tensors", "mlx-lm")}
    rows = ",\n".join(sorted(lines))
    _model_types.TABLE_PATH.write_text(f'{{"surveyed with": {json.dumps(versions)}, "types": {{\n{rows}\n}}}}\n')


def main():
    journal, named = Path(sys.argv[1]), sys.argv[2:]
    torch.set_num_threads(1)
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # torch cannot always start a thread in a forked process
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    importlib.import_module("mlx_lm.utils")
    survey("llama", with_mlx=False)  # so that the children find everything imported
    done = read_journal(journal)
    for model_type in named or [name for name in transformers.CONFIG_MAPPING if name not in done]:
        survey_in_child(model_type, journal)
    write_table(read_journal(journal))


if __name__ == "__main__":
    main()
