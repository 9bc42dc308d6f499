"""The C statement for each PTX instruction. prelude.h has the functions that they call."""

import re

_TYPE = re.compile(r"[subf](8|16|32|64)|pred|bf16|b?f16x2")
_SPACES = {"shared": "SHARED", "local": "LOCAL", "param": "PARAMETERS", "const": "VARIABLES"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
_DIRECTIONS = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_SHUFFLES = {"up": "UP", "down": "DOWN", "bfly": "BUTTERFLY", "idx": "INDEX"}
# An instruction with any other modifier is not simulated.
_MODIFIERS = {"global", "nc", "volatile", "v2", "v4", "to", "uni", "sync", "aligned", "lo", "hi", "wide", "l", "r"}
_MODIFIERS |= {"wrap", "clamp", "rn", "ftz", "sat", "approx", "full", "NaN", "nan", "num", "wait", "launch_dependents"}
_MODIFIERS |= {*_SPACES, *_COMPARISONS, *(f"{name}u" for name in _COMPARISONS), *_LOGIC}
_MODIFIERS |= {*_DIRECTIONS, *_TO_WHOLE, *_SHUFFLES}

# {f} is the suffix of C's function for the type. An approximate instruction gets the exact result.
_ON_FLOATS = {
    "add": "{0}+{1}",
    "sub": "{0}-{1}",
    "mul": "{0}*{1}",
    "div": "{0}/{1}",
    "fma": "__builtin_fma{f}({0},{1},{2})",
    "neg": "-{0}",
    "abs": "__builtin_fabs{f}({0})",
    "rcp": "1/{0}",
    "sqrt": "__builtin_sqrt{f}({0})",
    "rsqrt": "1/__builtin_sqrt({0})",
    "ex2": "__builtin_exp2({0})",
    "lg2": "__builtin_log2({0})",
    "min": "least({0},{1})",
    "max": "greatest({0},{1})",
}
# The operands have been extended to 64 bits. {bits} and {signed} describe their type.
_ON_INTEGERS = {
    "add": "(u64){0}+{1}",
    "sub": "(u64){0}-{1}",
    "div": "{1}?{0}/{1}:-1",
    "rem": "{1}?{0}%{1}:-1",
    "min": "{0}<{1}?{0}:{1}",
    "max": "{0}>{1}?{0}:{1}",
    "neg": "-(u64){0}",
    "abs": "{0}<0?-(u64){0}:{0}",
    "not": "~{0}",
    "clz": "{0}?__builtin_clzll({0})-(64-{bits}):{bits}",
    "popc": "__builtin_popcountll({0})",
    "prmt": "permuted({0},{1},{2})",
    "bfe": "field_of({0},{1},{2},{signed})",
    "bfi": "with_field({0},{1},{2},{3})",
    "lop3": "by_truth_table({0},{1},{2},{3})",
    **{name: f"{{0}}{operator}{{1}}" for name, operator in _LOGIC.items()},
}


def _bits_of(kind):
    return 1 if kind == "pred" else 32 if kind.endswith("x2") else int(kind.lstrip("subf"))


def _is_float(kind):
    return kind.startswith(("f", "bf"))


def _members(vector):
    return re.findall(r"[^{}, ]+", vector)


def _value(bits, kind):
    """Return the C expression for the number of this type that some bits hold."""
    if kind == "pred":
        return f"({bits}&1)"
    if _is_float(kind):
        return f"{kind}_of({bits})"
    letter = "s" if kind[0] == "s" else "u"
    return f"({letter}64)" + f"({letter}{_bits_of(kind)})" * (_bits_of(kind) < 64) + bits


class Instruction:
    """One instruction. `operand` gives the C expression for the bits of an operand's text."""

    def __init__(self, text, operand):
        self.text, self.operand = text, operand
        self.guard, name, rest = re.fullmatch(r"(?:@(\S+) )?(\S+) ?(.*)", text).groups()
        self.name, *modifiers = name.split(".")
        self.kinds = [each for each in modifiers if _TYPE.fullmatch(each)]
        self.flags = [each for each in modifiers if each not in self.kinds]
        self.operands = re.findall(r"\{.*?\}|\[.*?\]|[^, ]+", rest)

    def in_c(self):
        try:
            if not _MODIFIERS.issuperset(self.flags):
                raise NotImplementedError
            code = self.statement()
        except NotImplementedError:
            code = f'{{fault("reached {self.text}, which is not simulated");return;}}'
        if direction := self.flag_among(_DIRECTIONS):
            code = f"{{fesetround({_DIRECTIONS[direction]});{code}fesetround(FE_TONEAREST);}}"
        return f"if({_value(self.operand(self.guard), 'pred')}){{{code}}}" if self.guard else code

    def flag_among(self, names):
        return next((flag for flag in self.flags if flag in names), None)

    def statement(self):
        match self.name:
            case "ret" | "exit":
                return "return;"
            case "griddepcontrol":  # a kernel here starts only once the one before it has ended
                return ""
            case "bra":
                return f"goto {self.operand(self.operands[0])};"
            case "bar" | "barrier":
                return "sim_machine.barrier(WHOLE_BLOCK);"
            case "ld" | "st":
                return self.access()
            case "mov" if "{" in self.text:
                return self.pack_or_unpack()
        if not self.kinds:
            raise NotImplementedError
        (result, _, second), sources = self.operands[0].partition("|"), list(map(self.operand, self.operands[1:]))
        if second and self.name != "shfl":
            raise NotImplementedError
        code = f"{self.operand(result)}={self.expression(sources)};"
        return code + (f"{self.operand(second)}={self.operand(result)}>>32;" if second else "")

    def access(self):
        writes, kind = self.name == "st", self.kinds[0]
        address, registers = self.operands[:2] if writes else self.operands[1::-1]
        base, _, offset = address[1:-1].replace(" ", "").partition("+")
        address = f"{self.operand(base)}+{offset or 0}"
        if space := self.flag_among(_SPACES):
            address = f"GENERIC({_SPACES[space]},{address})"
        registers = _members(registers)
        moves = (
            f"p[{index}]={self.operand(register)};" if writes else f"{self.operand(register)}=p[{index}];"
            for index, register in enumerate(registers)
            if register != "_"
        )
        c_type, size = f"{'s' if kind[0] == 's' else 'u'}{_bits_of(kind)}", _bits_of(kind) // 8 * len(registers)
        return f"{{{c_type}*p=place(&thread,{address},{size},{int(writes)});{''.join(moves)}}}"

    def pack_or_unpack(self):
        result, source = self.operands
        parts = _members(result if "{" in result else source)
        bits = _bits_of(self.kinds[0]) // len(parts)
        placed = [(self.operand(part), index * bits) for index, part in enumerate(parts) if part != "_"]
        if "{" in result:
            return "".join(f"{part}=(u{bits})({self.operand(source)}>>{shift});" for part, shift in placed)
        return f"{self.operand(result)}={'|'.join(f'(u64)(u{bits}){part}<<{shift}' for part, shift in placed)};"

    def expression(self, sources):
        kind = self.kinds[-1]
        match self.name:
            case "mov":
                return sources[0]
            case "selp":
                return f"{_value(sources[2], 'pred')}?{sources[0]}:{sources[1]}"
            case "cvta":
                space = self.flag_among(_SPACES)
                return f"GENERIC({_SPACES[space]},{sources[0]})" if space and "to" not in self.flags else sources[0]
            case "cvt":
                return self.conversion(sources)
            case "setp":
                return self.comparison(sources)
            case "shfl":
                return f"shuffled({_SHUFFLES[self.flag_among(_SHUFFLES)]},{','.join(sources[:3])})"
            case "copysign":
                sign = f"(1ull<<{_bits_of(kind) - 1})"
                return f"{sources[0]}&{sign}|{sources[1]}&~{sign}"
        if kind.endswith("x2"):
            high, low = ([f"({source}>>{shift})" for source in sources] for shift in (16, 0))
            return f"{self.on_floats(kind[:-2], high)}<<16|{self.on_floats(kind[:-2], low)}"
        return self.on_floats(kind, sources) if _is_float(kind) else self.on_integers(kind, sources)

    def number(self, bits, kind):
        return f"flushed({_value(bits, kind)})" if "ftz" in self.flags and kind == "f32" else _value(bits, kind)

    def rounded(self, value, kind):
        value = f"saturated({value})" if "sat" in self.flags else value
        return f"f32_bits(flushed({value}))" if "ftz" in self.flags and kind == "f32" else f"{kind}_bits({value})"

    def conversion(self, sources):
        result, source = self.kinds
        values = [self.number(bits, source) for bits in sources]
        if whole := self.flag_among(_TO_WHOLE):
            values = [f"__builtin_{_TO_WHOLE[whole]}({value})" for value in values]
        if result.endswith("x2"):
            return f"{self.rounded(values[0], result[:-2])}<<16|{self.rounded(values[1], result[:-2])}"
        if _is_float(result):
            return self.rounded(values[0], result)
        if _is_float(source) or "sat" in self.flags:
            return f"clamped({values[0]},{int(result[0] == 's')},{_bits_of(result)})"
        return _value(values[0], result)

    def comparison(self, sources):
        how, kind = self.flags[0], self.kinds[0]
        a, b = (self.number(bits, kind) for bits in sources[:2])
        if not _is_float(kind):
            test = f"{a}{_COMPARISONS[how]}{b}"
        elif how in ("nan", "num"):
            test = "!" * (how == "num") + f"__builtin_isunordered({a},{b})"
        else:
            test = f"__builtin_isunordered({a},{b})?{int(how.endswith('u'))}:{a}{_COMPARISONS[how[:2]]}{b}"
        logic = self.flag_among(_LOGIC)
        return f"({test}){_LOGIC[logic]}{_value(sources[2], 'pred')}" if logic else test

    def on_floats(self, kind, sources):
        if self.name not in _ON_FLOATS or (self.name in ("min", "max") and len(sources) > 2):
            raise NotImplementedError
        values = [self.number(bits, kind) for bits in sources]
        value = _ON_FLOATS[self.name].format(*values, f="f" * (kind == "f32"))
        if "NaN" in self.flags:
            value = f"__builtin_isunordered({values[0]},{values[1]})?{values[0]}+{values[1]}:{value}"
        return self.rounded(value, kind)

    def on_integers(self, kind, sources):
        values, bits = [_value(each, kind) for each in sources], _bits_of(kind)
        match self.name:
            case "mul" | "mad":
                shift, wide = bits * ("hi" in self.flags), "__int128" if kind[0] == "s" else "unsigned __int128"
                product = (
                    f"(u64)(({wide}){values[0]}*{values[1]}>>{shift})" if shift else f"(u64){values[0]}*{values[1]}"
                )
                return "+".join([product, *sources[2:]])
            case "shl" | "shr":
                return f"(__int128){values[0]}{'<<' if self.name == 'shl' else '>>'}at_most({sources[1]},{bits})"
            case "shf":
                count = f"at_most({sources[2]},32)" if "clamp" in self.flags else f"({sources[2]}&31)"
                return f"({values[1]}<<32|{values[0]})" + (f"<<{count}>>32" if "l" in self.flags else f">>{count}")
        if self.name not in _ON_INTEGERS or self.flags:
            raise NotImplementedError
        return _ON_INTEGERS[self.name].format(*values, bits=bits, signed=int(kind[0] == "s"))
