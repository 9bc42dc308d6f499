"""Translates a PTX module to C, by NVIDIA's public description of the PTX ISA.

The simulator thereby runs what the GPU's compiler made, with the hardware's casts, shifts and NaNs. It also checks
shared, local and parameter memory, and finds races in shared memory. An instruction that is not known here is a fault
when a thread reaches it.
"""

import re
from dataclasses import dataclass, field

from .instructions import Instruction

_PARAMETER_ALIGNMENT = 16  # as in kernel_abi.h
_IGNORED = re.compile(r"//.*|^\s*\.(?:version|target|address_size|loc|file)\b.*", re.MULTILINE)
_ITEM = re.compile(
    r"\s*(?:(?P<header>(?:\.\w+\s+)*\.(?:entry|func)\b[^{;]*)|(?P<label>[$\w]+):(?!:)|(?P<brace>[{}])|(?P<statement>[^;]*);)"
)
_DECLARATION = re.compile(
    r"(?:\.align (?P<align>\d+) )?\.[subf](?P<bits>\d+) (?:\.ptr )?(?:\.global )?(?:\.align \d+ )?(?P<name>[\w$]+)"
    r"(?:\[(?P<count>\d*)\])?(?: = \{?(?P<values>[^}]*)\}?)?$"
)
_SPECIAL = {
    "tid": "coordinate(sim_machine.thread.x,sim_machine.geometry.block,{})",
    "ctaid": "coordinate(sim_machine.block.x,sim_machine.geometry.grid,{})",
    "ntid": "sim_machine.geometry.block[{}]",
    "nctaid": "sim_machine.geometry.grid[{}]",
}


def _round_up(number, step):
    return -(-number // step) * step


@dataclass
class _Kernel:
    name: str
    parameter_sizes: list = field(default_factory=list)
    parameter_bytes: int = 0
    local_bytes: int = 0
    lines: list = field(default_factory=list)

    def in_c(self, function):
        return (
            f"static void {function}(void *const *parameters) {{\n"
            f"_Alignas(16) char local[{self.local_bytes + 1}];\n"
            f"const Thread thread = {{local, parameters[0], {self.local_bytes}, {self.parameter_bytes}}};\n"
            "start_thread();\n" + "\n".join(self.lines) + "\n}\n"
        )


class _Module:
    """Collects a module's kernels and variables, and knows the C expression for each of its names."""

    def __init__(self):
        self.kernels, self.shared_bytes = [], 0
        self.contents, self.variables = bytearray(), {}  # of global and constant memory
        self.addresses, self.register_files = {}, set()

    def read(self, ptx):
        depth, kernel = 0, None
        for item in _ITEM.finditer(_IGNORED.sub("", ptx)):
            text = " ".join(item[item.lastgroup].split())
            if item.lastgroup == "header":
                kernel = self.start_kernel(text) if ".entry" in text else _Kernel("a function, which is never called")
            elif item.lastgroup == "brace":
                depth += 1 if text == "{" else -1
                kernel.lines.append(text)
            elif item.lastgroup == "label":
                kernel.lines.append(f"{self.operand(text)}:;")
            elif text.startswith("."):
                self.declare(text, kernel)
            elif text:
                kernel.lines.append(Instruction(text, self.operand).in_c())

    def start_kernel(self, header):
        name, parameters = re.search(r"\.entry ([\w$]+) ?\((.*?)\)", header).groups()
        kernel = _Kernel(name)
        for parameter in filter(str.strip, parameters.split(",")):
            declared = _DECLARATION.search(parameter.strip())
            self.addresses[declared["name"]] = f"GENERIC(PARAMETERS,{kernel.parameter_bytes})"
            kernel.parameter_sizes.append(size := int(declared["bits"]) // 8 * int(declared["count"] or 1))
            kernel.parameter_bytes += _round_up(size, _PARAMETER_ALIGNMENT)
        self.kernels.append(kernel)
        return kernel

    def declare(self, text, kernel):
        if text.startswith(".reg"):
            for name, count in re.findall(r"(?<![.\w])([%\w]+)(?:<(\d+)>)? ?(?:,|$)", text):
                self.register_files.update([name] if count else [])
                kernel.lines.append(f"u64 {self.operand(name)}{f'[{count}]' if count else ''};")
        elif space := re.search(r"\.(shared|local|global|const) ", text):
            self.allocate(space[1], _DECLARATION.search(text), kernel)

    def allocate(self, space, declared, kernel):
        name, width = declared["name"], int(declared["bits"]) // 8
        size, alignment = width * int(declared["count"] or 1), int(declared["align"] or width)
        if space == "shared":
            offset = _round_up(self.shared_bytes, alignment)
            # Our kernels get no more alignment than they ask for. CuPy's count on more.
            offset |= alignment if kernel and kernel.name == "run" else 0
            self.addresses[name], self.shared_bytes = f"{offset}ull", offset + size
        elif space == "local":
            offset = _round_up(kernel.local_bytes, alignment)
            self.addresses[name], kernel.local_bytes = f"{offset}ull", offset + size
        else:
            offset = _round_up(len(self.contents), alignment)
            values = (int(re.sub("^0[fd]", "0x", each), 0) for each in re.findall(r"-?\w+", declared["values"] or ""))
            contents = b"".join((value % 256**width).to_bytes(width, "little") for value in values)
            self.contents = self.contents.ljust(offset, b"\0") + contents.ljust(size, b"\0")
            self.addresses[name], self.variables[name] = f"GENERIC(VARIABLES,{offset})", (offset, size)

    def operand(self, text):
        """Return the C expression for the bits of a register, a number, or the address of a variable."""
        if text in self.addresses:
            return self.addresses[text]
        if text.startswith("!"):
            return f"!{self.operand(text[1:])}"
        if re.fullmatch(r"0[fd][0-9A-F]{8,}", text):
            return f"0x{text[2:]}ull"
        if re.match(r"-?\d", text):
            return f"({text.rstrip('U')}ull)"
        if special := re.fullmatch(r"%(n?tid|n?ctaid)\.([xyz])", text):
            return _SPECIAL[special[1]].format("xyz".index(special[2]))
        if text == "%laneid":
            return "(sim_machine.thread.x%WARP_SIZE)"
        if (file := text.rstrip("0123456789")) != text and file in self.register_files:
            return f"{self.operand(file)}[{text[len(file) :]}]"
        return re.sub(r"\W", "_", f"_{text}")

    def in_c(self):
        functions = "".join(kernel.in_c(f"kernel{index}") for index, kernel in enumerate(self.kernels))
        kernels = (
            f'{{"{kernel.name}", kernel{index}, {{{",".join(map(str, [*kernel.parameter_sizes, 0]))}}}}},'
            for index, kernel in enumerate(self.kernels)
        )
        variables = (f'{{"{name}", variables + {offset}, {size}}},' for name, (offset, size) in self.variables.items())
        return (
            f"#define SHARED_BYTES {self.shared_bytes}\n"
            f"static _Alignas(256) char variables[] = {{{','.join(map(str, self.contents)) or 0}}};\n"
            + "#include <fenv.h>\n"
            * ("fesetround" in functions)
            + f'#include "ptx/prelude.h"\n{functions}'
            f"const Kernel sim_kernels[] = {{{''.join(kernels)} {{0}}}};\n"
            f"const Variable sim_variables[] = {{{''.join(variables)} {{0}}}};\n"
        )


def translate(ptx):
    """Return C source that exports what kernel_abi.h describes."""
    module = _Module()
    module.read(ptx)
    return module.in_c()
