"""Writes the checkpoint fixtures from random weights with GPTQModel, AutoAWQ and modelopt, which are in no extra.

Each folder gets `expected.npz`, with the values that the writer's own decoder gives. The fixtures were written with
gptqmodel 7.7.0, autoawq 0.2.9 and nvidia-modelopt 0.49.0, on a CPU.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
ROWS, COLUMNS, GROUP = 32, 96, 32


def write(name, tensors, expected, **quantization):
    (folder := FIXTURES / name).mkdir(exist_ok=True)
    save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"torch_dtype": "float16", "quantization_config": quantization}))
    np.savez_compressed(folder / "expected.npz", **expected)


def linear_with_parameters(bits, groups):
    """A layer whose weights lie on the grid of random scales and zero points, the lowest of which is 0."""
    scales, zeros = torch.rand(ROWS, COLUMNS // GROUP) / 8 + 0.01, torch.randint(2**bits, (ROWS, COLUMNS // GROUP))
    linear = torch.nn.Linear(COLUMNS, ROWS, bias=False).half()
    zeros[0], scales = 0, scales.half()
    linear.weight.data = ((torch.randint(2**bits, (ROWS, COLUMNS)) - zeros[:, groups]) * scales[:, groups]).half()
    return linear, scales, zeros


def write_gptq(format):
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    tensors, expected = {}, {}
    for bits, is_shuffled in ((2, False), (3, False), (3, True), (4, False), (4, True), (8, False)):
        groups = (torch.randperm(COLUMNS) if is_shuffled else torch.arange(COLUMNS)) // GROUP
        linear, scales, zeros = linear_with_parameters(bits, groups)
        layer = TorchLinear(bits, GROUP, False, is_shuffled, COLUMNS, ROWS)
        layer.pack_original(linear, scales.float(), zeros.float(), groups.int())
        layer.post_init()
        name = f"bits{bits}{'_shuffled' * is_shuffled}"
        expected[f"{name}.weight"] = layer.dequantize_weight().T.half().numpy()
        if format == "gptq":
            layer.qzero_format(2)
            convert_gptq_v2_to_v1_format_module(layer, QuantizeConfig(bits=bits, group_size=GROUP))
        tensors |= {f"{name}.{part}": getattr(layer, part) for part in ("qweight", "qzeros", "scales", "g_idx")}
    write(format, tensors, expected, quant_method="gptq", bits=4, group_size=GROUP, checkpoint_format=format)


def write_awq():
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    linear, scales, zeros = linear_with_parameters(4, torch.arange(COLUMNS) // GROUP)
    layer = WQLinear_GEMM.from_linear(linear, 4, GROUP, scales=scales.T, zeros=zeros.T)
    expected = {"layer.weight": dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, GROUP).T.numpy()}
    tensors = {f"layer.{part}": tensor for part, tensor in layer.state_dict().items()}
    write("awq", tensors, expected, quant_method="awq", bits=4, group_size=GROUP, zero_point=True, version="gemm")


def write_modelopt(name, recipe, width):
    """Only the first layer's `o_proj` is kept, beside the config files as they were written."""
    import modelopt.torch.quantization as quantization
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": width, "intermediate_size": width, "vocab_size": 16, "num_hidden_layers": 1}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=2, architectures=["LlamaForCausalLM"]))
    quantization.quantize(model, getattr(quantization, recipe), lambda model: model(torch.arange(16)[None]))
    export_hf_checkpoint(model, export_dir=(folder := FIXTURES / name))
    layer = "model.layers.0.self_attn.o_proj"
    tensors = {key: tensor.clone() for key, tensor in load_file(folder / "model.safetensors").items() if layer in key}
    codes, scale = tensors[f"{layer}.weight"], tensors[f"{layer}.weight_scale"]
    described = torch.Size([width, width]), torch.float32, codes
    if name.endswith("nvfp4"):
        scales = {"scale": scale, "double_scale": tensors[f"{layer}.weight_scale_2"], "block_sizes": {-1: 16}}
        values = NVFP4QTensor(*described).dequantize(torch.float32, **scales)
    else:
        values = FP8QTensor(*described).dequantize(torch.float32, scale=scale.reshape(-1, 1))
    (folder / "model.safetensors").unlink()
    (folder / "generation_config.json").unlink()
    save_file(tensors, folder / "model.safetensors")
    np.savez_compressed(folder / "expected.npz", **{f"{layer}.weight": values.numpy()})


if __name__ == "__main__":
    torch.manual_seed(0)
    for old in FIXTURES.glob("modelopt*"):
        shutil.rmtree(old)
    write_gptq("gptq")
    write_gptq("gptq_v2")
    write_awq()
    write_modelopt("modelopt_fp8", "FP8_DEFAULT_CFG", 32)
    write_modelopt("modelopt_fp8_rows", "FP8_PER_CHANNEL_PER_TOKEN_CFG", 32)
    write_modelopt("modelopt_fp8_tiles", "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", 128)
    write_modelopt("modelopt_nvfp4", "NVFP4_DEFAULT_CFG", 32)
