"""The cache of compiled kernels on disk. If its folder is shared, damaged or unwritable, only time is lost."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
MAX_FILES = 4096  # Every new formula adds files, so their number needs a limit.


def _folder() -> Path:
    """Return the cache's folder, which may not exist yet."""
    if chosen := os.environ.get("INTEROP_CACHE_DIR"):
        return Path(chosen)
    caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(caches) / "interop"


def _checksum(key: str, image: bytes) -> bytes:
    """Return the checksum with which a file starts. It covers the key too, so a renamed file is refused."""
    return hashlib.sha256(key.encode() + image).digest()


def load(key: str) -> bytes | None:
    """Return the compiled kernel that is stored under `key`, or None if it is missing or damaged."""
    with suppress(OSError, RuntimeError):  # A user without a home folder gets the RuntimeError.
        stored = (_folder() / f"{key}.kernel").read_bytes()
        if stored[:_DIGEST_BYTES] == _checksum(key, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


def store(key: str, image: bytes) -> None:
    """Store a compiled kernel atomically, and remove the older half of the files if there are too many."""
    with suppress(OSError, RuntimeError):
        _folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_folder()) as private:
            whole = Path(private) / key
            whole.write_bytes(_checksum(key, image) + image)
            whole.replace(_folder() / f"{key}.kernel")
        stored = list(_folder().glob("*.kernel"))
        if len(stored) > MAX_FILES:
            for oldest in sorted(stored, key=lambda path: path.stat().st_mtime)[: len(stored) // 2]:
                oldest.unlink()
