"""Reads a real cubin's instructions. A listing has a (label, "") or ("", instruction) pair for each line."""

import functools
import re
import subprocess
import tempfile
from collections import Counter
from importlib import metadata

BRANCH = r"BRA .*`\((\.L\w+)\)"


def disassemble(image):
    (program,) = (path.locate() for path in metadata.files("nvidia-cuda-nvdisasm") if path.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(image)
        cubin.flush()
        listing = subprocess.run([program, "-c", cubin.name], capture_output=True, text=True, check=True).stdout
    return re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4}\*/\s+(.*?) ?;", listing, re.MULTILINE)


def accesses(path, opcode):
    widths = {"128": 16, "64": 8, "U16": 2, "U8": 1, "": 4}
    found = (re.search(rf"\b{opcode}\.E(?:\.(128|64|U16|U8))?", instruction) for instruction in path)
    return Counter(widths[match[1] or ""] for match in found if match)


def paths(lines, start=0, taken=()):
    """Every way through a kernel that calls nothing and goes round no loop."""
    labels = {label: index for index, (label, _) in enumerate(lines) if label}
    taken = list(taken)
    for index in range(start, len(lines)):
        instruction = lines[index][1]
        taken += filter(None, [instruction])
        if "CALL" in instruction:
            return
        if "EXIT" in instruction:
            yield list(taken)
        elif (target := re.search(BRANCH, instruction)) and labels[target[1]] > index:
            yield from paths(lines, labels[target[1]], taken)
        elif not target:
            continue
        if not instruction.startswith("@"):
            return


def uses_local_memory(lines):
    return any(re.search(r"\b(LDL|STL)\b", instruction) for _, instruction in lines)


def longest_run(lines, trips_of=None):
    """The most instructions that a thread runs without a call, which is where rare values go.

    `trips_of(text)` says how often, in all, a thread goes round the loop with those instructions.
    """
    labels = {label: index for index, (label, _) in enumerate(lines) if label}
    targets = {index: labels[found[1]] for index, line in enumerate(lines) if (found := re.search(BRANCH, line[1]))}
    weights = [bool(instruction) for _, instruction in lines]
    loops = [range(start, end + 1) for end, start in targets.items() if start < end - 1]
    for loop in sorted(loops, key=len, reverse=True):
        trips = trips_of(" ".join(lines[index][1] for index in loop))
        for index in loop:
            weights[index] = trips * bool(lines[index][1])

    @functools.cache
    def run_from(index):
        if index == len(lines) or "CALL" in (instruction := lines[index][1]):
            return -float("inf")
        ways = [0] if "EXIT" in instruction else [run_from(targets[index])] if targets.get(index, 0) > index else []
        if not ways or instruction.startswith("@"):
            ways.append(run_from(index + 1))
        return weights[index] + max(ways)

    return [run_from(index) for index in reversed(range(len(lines)))][-1]
