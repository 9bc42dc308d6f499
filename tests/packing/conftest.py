"""Leaves out the tests of shared memory on systems other than Linux, where every batch is sent as bytes."""

import sys

if sys.platform != "linux":  # where every batch travels inline
    collect_ignore = ["test_children.py", "test_segments.py"]
