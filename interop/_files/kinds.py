"""Tells from its first bytes what a file is, for the errors about one that is not what it is called."""

import re

PREFIX_BYTES = 256  # how much of a file `identify` should be given

# Regular expressions for the first bytes of some formats.
GGUF = rb"GGUF"
ZIP = rb"PK\x03\x04"
PICKLE = rb"\x80[\x02-\x05]"  # protocols 2 to 5
_OLD_TORCH_FILE = PICKLE + rb"[^\0]*[a-z\xfc]"  # stricter, as the length that starts a safetensors file may match too

# A pattern for each kind of file, and the words that follow "it is" in an error. The first match counts.
_KINDS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself; run `git lfs pull` in its repository",
    rb"(\.\./)*\.git/annex/|/annex/objects/": "a git-annex pointer, not the file itself; run `git annex get` on it",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|\?xml)": (
        "an HTML or XML page, as a failed download leaves; download it again, from the address of the raw file"
    ),
    GGUF: "a GGUF file; open it with interop.checkpoints.open",
    ZIP: "a zip archive, as torch.save and numpy.savez write; open it with interop.checkpoints.open or numpy.load",
    _OLD_TORCH_FILE: "a pickle, as old releases of torch.save write; open it with interop.checkpoints.open",
    rb"\x93NUMPY": "a .npy file; open it with interop.npy.load",
    rb"\x89HDF": "an HDF5 file; open it with h5py",
    rb"\x1f\x8b\x08": "compressed with gzip; unpack it first",
    rb'(?s).{4}\0{4}\{"': "a safetensors file; open it with interop.safetensors.load",
    rb"lmgg|fmgg|tjgg|algg": "in one of the GGML formats that came before GGUF; convert it with llama.cpp's script",
    rb"(?s).{4}TFL3": "a TensorFlow Lite model; open it with LiteRT",
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]": "an ONNX model; open it with the onnx package",
    rb"[\x81-\x8f][\xa1-\xbf][A-Za-z_]{2}": "in MessagePack, as Flax writes; open it with flax.serialization",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|7z\xbc\xaf": "a compressed file; unpack it first",
}


def identify(prefix: bytes, expected: str) -> str | None:
    """Return what a file that starts with `prefix` is and what to do with it, as words to follow "it is".

    Return None if its kind is unknown, or is the `expected` one, such as "safetensors".
    """
    found = next((text for pattern, text in _KINDS.items() if re.match(pattern, prefix)), None)
    return None if found is None or found.startswith(f"a {expected} file") else found
