"""Lowers a Program to the C function `compute`, which makes one element."""

import struct
from dataclasses import dataclass, replace

from interop import DType
from interop._device import Program, Step, as_dtype, describe_dtype, expand_casts, fits_float32, integer_limits

FLOAT32, FLOAT64 = as_dtype("float32"), as_dtype("float64")

# In {x}, {y} and {z}, the slots as floats. Those with {f} serve float64 too, as C names its functions.
# {dropped} is the number of float32's bits that the first slot's dtype lacks.
_ARITHMETIC = {
    "normalize": "({x} - {y}) * {z}",
    "dequantize": "(float)({x} - {y}) * {z}",
    "round_and_shift": "rint{f}({x} == {x} ? {x} : 0) + {z}",
    "scale_for_range": "scale_for_range({x}, {y}, {z})",
    "scale_for_span": "scale_for_span({x}, {y}, {z})",
    "zero_for_span": "{z} - ({x} > 0 ? 0 : {x}) / {y}",
    "inverse_scale": "{x} == 0 ? 1.0f : fminf(1 / {x} * {y}, as_float(0x7F7FFFFF))",
    "add": "{x} + {y}",
    "subtract": "{x} - {y}",
    "multiply": "{x} * {y}",
    "divide": "{x} / {y}",
    "fdim": "{x} <= {y} ? 0.0f : {x} - {y}",
    "fmod": "fmodf({x}, {y})",
    "remainder": "nearest_remainder({x}, {y})",
    "quotient_bits": "quotient_bits({x}, {y})",
    "add_wide": "wide_multiply_add({x}, 1.0f, {y}, {dropped})",
    "subtract_wide": "wide_multiply_add({y}, -1.0f, {x}, {dropped})",
    "subtract_from_wide": "wide_multiply_add({x}, -1.0f, {y}, {dropped})",
    "multiply_wide": "wide_multiply_add({x}, {y}, -0.0f, {dropped})",
    "divide_by_wide": "wide_divide({x}, {y}, {dropped})",
    "divide_into_wide": "wide_divide({y}, {x}, {dropped})",
    "add_wide_product": "wide_multiply_add({y}, {z}, {x}, {dropped})",
    **{f"fma_wide_{which}": "wide_multiply_add({x}, {y}, {z}, {dropped})" for which in ("factor", "addend", "both")},
    "fma": "multiply_add({x}, {y}, {z})",
    "ldexp": "load_exponent({x}, {y})",
    "sqrt": "sqrtf({x})",
    "reciprocal": "1.0f / {x}",
    "round": "round_away({x})",
    **{name: name + "f({x})" for name in ("ceil", "floor", "trunc", "rint")},
}
_ORDERED = "ordered16({x}, {y}, {infinity}) && rank16({x}) %s rank16({y})"
# In {x} and {y}, the bits of 16-bit floats.
_ON_BITS = {
    "look_up": "GLOBAL(const u16, table + 2 * (u64){x})",
    "abs": "size16({x})",
    "negative": "{x} ^ 0x8000",
    "copysign": "size16({x}) | ({y} & 0x8000)",
    "fmin": "prefer16({x}, {y}, rank16({y}) < rank16({x}), {infinity}, {quiet})",
    "fmax": "prefer16({x}, {y}, rank16({y}) > rank16({x}), {infinity}, {quiet})",
    "nextafter": "next_after16({x}, {y}, {infinity}, {quiet})",
    "signbit": "{x} >> 15",
    "magnitude_within": "(i32)size16({x}) >= {0} && size16({x}) <= {1}",
    "magnitude_at_most": "size16({x}) <= size16({y})",
    "not_equal": f"!({_ORDERED % '=='})",
    "equal": _ORDERED % "==",
    "less": _ORDERED % "<",
    "less_equal": _ORDERED % "<=",
    "greater": _ORDERED % ">",
    "greater_equal": _ORDERED % ">=",
}


@dataclass
class _Value:
    """A C variable. Floats below 32 bits are held as their codes."""

    name: str
    dtype: DType
    nans: str  # how a NaN in it is to be stored; see codecs.cu
    is_bfloat16: bool = False  # a float32 with nothing in its low half, and a quiet NaN if any
    sign_and_magnitude: str = ""  # cheaper stand-ins for the fp8 encoder


def compute_function(program: Program) -> str:
    body = _Body()
    steps = list(expand_casts(program.steps, _has_cast))
    swapped = {step.slot for step in steps if step.op == "swap"}
    steps = [step for step in steps if step.op not in ("swap", "range")]
    items = [
        f"swap_bytes(in{slot}, {dtype.itemsize})" if slot in swapped else f"in{slot}"
        for slot, dtype in enumerate(program.inputs)
    ]
    result = body.run(steps, list(zip(items, program.inputs, strict=True))) if steps else items[0]
    lines = "".join(f"    {line}\n" for line in [*body.lines, f"return {result};"])
    return f"INLINE Item compute(Item in0, Item in1, Item in2, u64 table) {{\n{lines}}}\n"


def _is_integer(dtype: DType) -> bool:
    return describe_dtype(dtype).kind in ("bool", "int", "uint")


def _is_bare_exponent(dtype: DType) -> bool:
    return describe_dtype(dtype).specials == "fnu"


def _has_cast(source: DType, result: DType) -> bool:
    if _is_integer(source):
        return _is_integer(result) or result is FLOAT32 or (result is FLOAT64 and not fits_float32(source))
    if source is result:
        return False
    if source is FLOAT32:
        return not _is_bare_exponent(result) and result.name not in ("uint32", "int64", "uint64")
    if source is FLOAT64:
        return _is_bare_exponent(result) or result.itemsize >= 4 or result.name == "bool"
    return result is FLOAT32


def _c_type(dtype: DType) -> str:
    facts = describe_dtype(dtype)
    if facts.kind == "complex":
        return "Item"
    if facts.kind == "float" and dtype.itemsize >= 4:
        return "float" if dtype is FLOAT32 else "double"
    return f"{'i' if facts.kind == 'int' else 'u'}{max(32, 8 * dtype.itemsize)}"


def _literal(number: float, dtype: DType) -> str:
    if dtype is FLOAT32:
        return f"as_float(0x{struct.pack('>f', number).hex()})"
    return f"as_double(0x{struct.pack('>d', number).hex()}ull)"


def _format(dtype: DType) -> str:
    facts = describe_dtype(dtype)
    return f"8, {facts.mantissa_bits}, {facts.bias}, SPECIALS_{str(facts.specials).upper()}, {facts.largest_code}"


class _Body:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def run(self, steps: list[Step], inputs: list[tuple[str, DType]]) -> str:
        loses_signs = _is_integer(steps[-1].result) or any(step.op in _ARITHMETIC for step in steps)
        slots = [self.read(item, dtype, "POSITIVE_NANS" if loses_signs else "SIGNED_NANS") for item, dtype in inputs]
        while steps:
            step, steps = steps[0], steps[1:]
            if step.op == "clamp" and steps and self.saturates(step, steps[0]):
                value, steps = self.from_float32(slots[step.slot], steps[0].result, saturate=True), steps[1:]
            else:
                value = self.apply(step, slots)
            slots[step.slot] = value
        return self.item(slots[0])

    @staticmethod
    def saturates(clamp: Step, after: Step) -> bool:
        """The fp8 encoder clamps for nothing."""
        is_fp8 = describe_dtype(after.result).kind == "float" and describe_dtype(after.result).bits == 8
        return clamp.source is FLOAT32 and after.op == "cast" and is_fp8

    def define(self, dtype: DType, expression: str, nans: str = "NO_NANS") -> _Value:
        name = f"v{len(self.lines)}"
        self.lines.append(f"const {_c_type(dtype)} {name} = {expression};")
        return _Value(name, dtype, nans)

    def read(self, item: str, dtype: DType, nans: str) -> _Value:
        facts = describe_dtype(dtype)
        bits = f"low_bits({item})" if dtype.itemsize == 8 else f"{item}.words[0]"
        if facts.kind == "float":
            return self.define(dtype, f"as_{_c_type(dtype)}({bits})" if dtype.itemsize >= 4 else bits, nans)
        if facts.bits == 4:
            return self.define(dtype, f"(i32)({bits} << 28) >> 28" if facts.kind == "int" else f"{bits} & 15")
        if facts.kind == "int":
            return self.define(dtype, f"({ {1: 'signed char', 2: 'short', 4: 'i32', 8: 'i64'}[dtype.itemsize] }){bits}")
        return self.define(dtype, f"{bits} != 0" if facts.kind == "bool" else bits)

    @staticmethod
    def bits(value: _Value) -> str:
        if value.dtype is FLOAT32 or value.dtype is FLOAT64:
            return f"encode_{value.dtype}({value.name}, {'NO_NANS' if value.is_bfloat16 else value.nans})"
        mask = " & 15" if describe_dtype(value.dtype).bits == 4 else ""
        return f"({'u64' if value.dtype.itemsize == 8 else 'u32'}){value.name}{mask}"

    def item(self, value: _Value) -> str:
        return value.name if _c_type(value.dtype) == "Item" else f"item_of({self.bits(value)}, 0)"

    def apply(self, step: Step, slots: list[_Value]) -> _Value:
        value = slots[step.slot]
        x, nans = value.name, value.nans
        if step.op == "cast":
            return self.cast(value, step.result)
        if step.op == "to_odd" and step.source is FLOAT64:
            return self.define(FLOAT32, f"narrow_to_odd({x}, {nans})", nans)
        if step.op == "to_odd":
            return self.define(FLOAT64, f"{'signed' if step.source.name == 'int64' else 'unsigned'}_to_odd({x})")
        if step.op == "to_whole":
            return self.define(FLOAT32, f"(float)rint({x})", nans)
        if step.op == "clamp":
            return self.define(
                step.result, f"clamp_{step.source}({x}, {_literal(step.constants[0], step.source)})", nans
            )
        if step.op in _ON_BITS:
            facts = describe_dtype(step.source)
            infinity = facts.largest_code + 1
            quiet = infinity | 1 << (facts.mantissa_bits - 1)
            expression = _ON_BITS[step.op].format(
                *step.constants, x=x, y=slots[-1].name, infinity=infinity, quiet=quiet
            )
            return self.define(step.result, f"(short)({expression})" if step.result.name == "int16" else expression)
        return self.calculate(step, slots)

    def calculate(self, step: Step, slots: list[_Value]) -> _Value:
        on_halves = step.source.itemsize == 2
        if on_halves:
            slots = [self.to_float32(slot) if slot.dtype is step.source else slot for slot in slots]
        formula, is_sure = _ARITHMETIC[step.op], step.constants == (True,)
        if step.op == "divide" and is_sure and step.source is FLOAT32:
            x, y = slots[0].name, slots[1].name
            quotient = self.define(FLOAT32, f"divide_by_tame({x}, {y})", "POSITIVE_NANS")
            return replace(quotient, sign_and_magnitude=f"{x}, tame_quotient({x}, {y})")
        names = dict(zip("xyz", (slot.name for slot in slots), strict=False))
        dropped = describe_dtype(FLOAT32).mantissa_bits - describe_dtype(step.source).mantissa_bits
        expression = formula.format(**names, f="" if step.source is FLOAT64 else "f", dropped=dropped)
        if on_halves and step.result is step.source:
            return self.from_float32(self.define(FLOAT32, expression, "POSITIVE_NANS"), step.result)
        return self.define(
            step.result, expression, "NO_NANS" if step.op == "normalize" and is_sure else "POSITIVE_NANS"
        )

    def cast(self, value: _Value, result: DType) -> _Value:
        source, x, nans = value.dtype, value.name, value.nans
        if result.name == "bool":
            return self.define(result, f"{x} != 0")
        if _c_type(result) == "Item":
            return self.define(result, f"item_of({self.bits(value)}, 0)")
        if _is_integer(source):
            return self.define(
                result, f"({_c_type(result)})({self.clamped(value, result) if _is_integer(result) else x})"
            )
        if source is FLOAT32:
            return self.from_float32(value, result)
        if source is not FLOAT64:
            return self.to_float32(value)
        if result is FLOAT32:
            return self.define(result, f"narrow({x}, {nans})", nans)
        if _is_bare_exponent(result):
            return self.define(result, f"encode_exponent({x})")
        if result.itemsize == 8:
            return self.define(result, f"nearest_{result}({x})")
        low, high = integer_limits(result)
        return self.define(result, f"({_c_type(result)})nearest_within({x}, {low}.0, {high}.0)")

    @staticmethod
    def clamped(value: _Value, result: DType) -> str:
        (least, most), (low, high), x = integer_limits(value.dtype), integer_limits(result), value.name
        wide = _c_type(value.dtype)
        expression = f"{x} > ({wide}){high}ull ? ({wide}){high}ull : {x}" if high < most else x
        return f"{x} < ({wide}){low}ll ? ({wide}){low}ll : {expression}" if low > least else expression

    def to_float32(self, value: _Value) -> _Value:
        code, nans = value.name, value.nans
        if value.dtype.name == "float16":
            return self.define(FLOAT32, f"decode_float16({code}, {nans})", nans)
        if value.dtype.name == "bfloat16":
            return self.define(FLOAT32, f"decode_bfloat16({code})", nans)
        if describe_dtype(value.dtype).bits == 4:
            return replace(self.define(FLOAT32, f"decode_float4({code})"), is_bfloat16=True)
        if _is_bare_exponent(value.dtype):
            return replace(self.define(FLOAT32, f"decode_exponent({code})", nans), is_bfloat16=True)
        return replace(
            self.define(FLOAT32, f"decode_minifloat({code}, {_format(value.dtype)})", nans), is_bfloat16=True
        )

    def from_float32(self, value: _Value, result: DType, saturate: bool = False) -> _Value:
        x, nans = value.name, value.nans
        if result is FLOAT64:
            return self.define(result, f"widen({x}, {nans})", nans)
        if result.name == "int32":
            return self.define(result, f"nearest_int32({x})")
        if _is_integer(result):
            low, high = integer_limits(result)
            return self.define(result, f"encode_small_integer({x}, {low}.0f, {high}.0f)")
        if result.name == "bfloat16" and value.is_bfloat16:
            return self.define(result, f"float_bits({x}) >> 16")
        if result.itemsize == 2:
            return self.define(result, f"encode_{result}({x}, {nans})")
        if describe_dtype(result).bits == 4:
            return self.define(result, f"encode_float4({x})")
        operands = value.sign_and_magnitude or f"{x}, {x}"
        return self.define(result, f"encode_minifloat({operands}, {_format(result)}, {int(saturate)}, {nans})")
