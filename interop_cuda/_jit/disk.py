"""Compiled kernels on disk. The folder may be shared, damaged or unwritable, and then only time is lost."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
MAX_FILES = 4096  # every new formula adds some


def _folder() -> Path:
    if chosen := os.environ.get("INTEROP_CACHE_DIR"):
        return Path(chosen)
    caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(caches) / "interop"


def _seal(key: str, image: bytes) -> bytes:
    return hashlib.sha256(key.encode() + image).digest()


def load(key: str) -> bytes | None:
    with suppress(OSError, RuntimeError):  # the second is for a user without a home
        stored = (_folder() / f"{key}.kernel").read_bytes()
        if stored[:_DIGEST_BYTES] == _seal(key, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


def store(key: str, image: bytes) -> None:
    with suppress(OSError, RuntimeError):
        _folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_folder()) as private:
            whole = Path(private) / key
            whole.write_bytes(_seal(key, image) + image)
            whole.replace(_folder() / f"{key}.kernel")
        stored = list(_folder().glob("*.kernel"))
        if len(stored) > MAX_FILES:
            for oldest in sorted(stored, key=lambda path: path.stat().st_mtime)[: len(stored) // 2]:
                oldest.unlink()
