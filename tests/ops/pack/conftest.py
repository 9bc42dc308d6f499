import sys

if sys.platform != "linux":  # where every batch travels inline
    collect_ignore = ["test_children.py", "test_segments.py"]
