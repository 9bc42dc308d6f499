"""Save a published model in each quantisation scheme, load it in transformers, and print its size and perplexity.

    python convert_checkpoint.py [FOLDER]

FOLDER holds the model. Without it, the script downloads https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct,
which is 270 MB. It needs the transformers and compressed-tensors packages, which the `neighbours` extra installs.
"""

import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

from interop import checkpoints

TEXT = """The river begins as a spring on the north side of the mountain, and for the first few miles it is narrow
enough to step across. As it runs down into the valley, other streams join it, and by the time it reaches the first
town it is deep enough for small boats. For hundreds of years, people used the water to turn the wheels of their mills
and to carry grain to the market. When the railway was built, the boats disappeared, and most of the mills were closed.
Today the old path along the bank is used by people who like to walk, and in the summer children swim in the pool below
the bridge. The water is cleaner than it has been for a long time, and the fish have started to come back."""


def perplexity(folder):
    """Load the model in `folder` with transformers, and return its perplexity on TEXT. Lower is better."""
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(" ".join(TEXT.split()), return_tensors="pt").input_ids
    with torch.no_grad():
        return transformers.AutoModelForCausalLM.from_pretrained(folder)(tokens, labels=tokens).loss.exp().item()


def main():
    files = ["*.json", "*.txt", "*.safetensors"]
    path = (
        sys.argv[1] if sys.argv[1:] else snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    )
    model = checkpoints.open(path)
    for scheme in (None, "fp8", "fp8_block", "int4", "mxfp4", "nvfp4"):
        with tempfile.TemporaryDirectory() as folder:
            checkpoints.save(folder, model, scheme=scheme)
            megabytes = sum(shard.stat().st_size for shard in Path(folder).glob("*.safetensors")) / 1e6
            print(f"{scheme or 'floats':10} {megabytes:6.1f} MB   perplexity {perplexity(folder):.2f}", flush=True)


if __name__ == "__main__":
    main()
