"""Tests what a save leaves behind when it is killed or runs beside another, and who owns the new file."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from interop import npy
from support import needs_posix, on_threads, run_python

pytestmark = needs_posix
SAVES = {
    "file": "interop.safetensors.save(path, arrays)",
    "folder": "interop.checkpoints.save(path, arrays)",
}


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_the_next_save_removes_the_draft_of_a_killed_one(tmp_path, save):
    code = f"import os, numpy, interop; path, arrays = {str(tmp_path / 'x')!r}, {{'a': numpy.ones(9)}}; {{}}; {save}"
    killing = f"os.fsync = lambda _: os.kill(os.getpid(), {int(signal.SIGTERM)})"
    assert subprocess.run([sys.executable, "-c", code.replace("{}", killing)]).returncode == -signal.SIGTERM
    assert {path.name[0] for path in tmp_path.iterdir()} == {"."}
    run_python(code.replace("{}", "pass"))
    assert os.listdir(tmp_path) == ["x"]


def test_saving_bfloat16_does_not_wait_for_ml_dtypes_to_load(tmp_path):
    from safetensors.torch import load_file

    code = f"""
        import os, sys, numpy, interop
        os.chdir({str(tmp_path)!r})
        x = interop.convert(interop.view(numpy.float32([[1, -2.5], [3, 4]])), "bfloat16")
        interop.safetensors.save("x.safetensors", {{"x": x, "turned": x.T}})
        interop.npy.save("x.npy", x)
        interop.checkpoints.save("folder", {{"x": x}})
        print("ml_dtypes" in sys.modules)
    """
    assert run_python(code) == "False\n"
    assert load_file(tmp_path / "x.safetensors")["turned"].tolist() == [[1, 3], [-2.5, 4]]
    assert load_file(tmp_path / "folder/model.safetensors")["x"].tolist() == [[1, -2.5], [3, 4]]
    assert np.load(tmp_path / "x.npy")["bfloat16"].tolist() == [[0x3F80, 0xC020], [0x4040, 0x4080]]


def test_saves_of_one_path_do_not_disturb_each_other(tmp_path):
    def work(index):
        for _ in range(30):
            npy.save(tmp_path / "x", np.full(1000, index))
            assert len(set(npy.load(tmp_path / "x"))) == 1

    on_threads(work)
    assert os.listdir(tmp_path) == ["x"]


@pytest.mark.unsanitized
def test_a_member_who_saves_over_the_teams_file_keeps_its_group():
    if os.geteuid():
        pytest.skip("only root can play other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        npy.save(path := Path(folder, "x"), np.zeros(1))
        os.chown(path, 1001, 2000)
        path.chmod(0o660)
        run_python(f"""
            import io, os, numpy
            from interop import npy
            npy.save(io.BytesIO(), numpy.ones(1))  # while its modules can still be read
            os.setgroups([2000]), os.setgid(1002), os.setuid(1002)
            npy.save({str(path)!r}, numpy.ones(1))
        """)
        status = path.stat()
        assert (npy.load(path)[0], status.st_uid, status.st_gid, status.st_mode & 0o777) == (1, 1002, 2000, 0o660)
