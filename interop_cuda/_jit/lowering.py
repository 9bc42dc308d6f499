"""Lowers a Program to the C function `compute`, which makes one element of each result."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace

from interop import DType
from interop._device import Program, as_dtype, expand_casts, fits_float32, integer_limits, steps

from .formulas import HOST_ONLY, ON_BITS, ON_FLOATS, ON_HALVES, ON_MIXED_FLOATS

BOOL, FLOAT32, FLOAT64 = map(as_dtype, ("bool", "float32", "float64"))
_ABSENT_OPERANDS = {"y": "0", "z": "0"}  # what a function of fewer than three operands is given
_SIGNED_TYPES = {1: "signed char", 2: "short", 4: "i32", 8: "i64"}  # by size; a cast to one extends the sign


@dataclass
class _Value:
    """A C variable. Floats below 32 bits are held as their codes."""

    name: str
    dtype: DType
    nans: str  # how a NaN in it is to be stored: "NO_NANS", "SIGNED_NANS" or "POSITIVE_NANS"; see codecs.cu
    is_bfloat16: bool = False  # a float32 with nothing in its low half, and a quiet NaN if any
    sign_and_magnitude: str = ""  # cheaper expressions for the first two arguments of `encode_minifloat`, if any


def compute_function(program: Program, follows_arithmetic: bool = False) -> str:
    """Return the source of `compute`, and of the macro that calls it.

    Finding a Range is the loop's work, so here it gives just its operand. `follows_arithmetic` says that the input is
    the loop's own product, whose NaNs are yet to be made positive and quiet.
    """
    outputs = [step.x if isinstance(step, steps.Range) else step for step in expand_casts(program.outputs, _has_cast)]
    has_arithmetic = follows_arithmetic or any(map(_is_on_floats, program.steps))
    body = _Body("POSITIVE_NANS" if has_arithmetic or _is_integer(outputs[0].dtype) else "SIGNED_NANS")
    for step in steps.in_order(outputs):  # Going in order spares a long formula any recursion.
        if isinstance(step, steps.Function | steps.PositiveNan):
            body.value_of(step)
    unchanged = [None if follows_arithmetic else _stored_item(output) for output in outputs]
    results = ", ".join([item or body.item(body.value_of(each)) for item, each in zip(unchanged, outputs, strict=True)])
    lines = [*body.lines, f"const Results results = {{{{{results}}}}};", "return results;"]

    operands = {f"in{index}": str(1 + index) for index in range(len(program.inputs))}
    if program.is_random:
        operands["position"] = "OPERANDS - 1"
    parameters = ", ".join(f"Item {name}" for name in operands)
    arguments = ", ".join(f"inputs[{operand}][i]" for operand in operands.values())
    return "\n".join(
        [
            f"INLINE Results compute(Launch launch, {parameters}) {{",
            *(f"    {line}" for line in lines),
            "}",
            f"#define COMPUTE_ALL(launch, inputs, i) compute(launch, {arguments})",
        ]
    )


def _is_on_bits(step: steps.Step) -> bool:
    """Return whether a step works on the bits of 16-bit floats."""
    return type(step) in ON_BITS and step.operands[-1].dtype.itemsize == 2


def _is_on_floats(step: steps.Step) -> bool:
    """Return whether a step is arithmetic on floats."""
    if isinstance(step, steps.Function):
        return type(step) not in HOST_ONLY and not _is_on_bits(step)
    return type(step) in ON_FLOATS


def _formula_on_floats(step: steps.Step) -> str:
    """Return the formula for such a step: the GPU's own if it has one, and otherwise a call of the function's row."""
    formulas = ON_FLOATS
    if step.dtype.itemsize == 2:
        is_mixed = any(operand.dtype is FLOAT32 for operand in step.operands)
        formulas = ON_MIXED_FLOATS if is_mixed else ON_FLOATS | ON_HALVES
    call = f"apply_{type(step).__name__}({{x}}, {{y}}, {{z}})"
    return formulas.get(type(step), f"{call} != 0" if step.dtype is BOOL else call)


def _stored_item(step: steps.Step) -> str | None:
    """Return the expression for an input's bytes in native order, or None if `step` computes something."""
    match step:
        case steps.Input(index=index):
            return f"in{index}"
        case steps.SwapBytes(x=steps.Input(index=index)):
            return f"swap_bytes(in{index}, {step.dtype.itemsize})"
    return None


def _is_integer(dtype: DType) -> bool:
    return dtype._kind in ("bool", "int", "uint")


def _is_bare_exponent(dtype: DType) -> bool:
    """Return whether a dtype is all exponent, with no sign or mantissa, as float8_e8m0fnu is."""
    return dtype._specials == "fnu"


def _has_cast(source: DType, result: DType) -> bool:
    """Return whether `_Body.cast` makes this cast directly. `expand_casts` turns any other into several steps."""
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
    """Return the C type of a variable that holds a dtype. All that is narrower than 32 bits is held in 32."""
    if dtype._kind == "complex":
        return "Item"
    if dtype._kind == "float" and dtype.itemsize >= 4:
        return "float" if dtype is FLOAT32 else "double"
    return f"{'i' if dtype._kind == 'int' else 'u'}{max(32, 8 * dtype.itemsize)}"


def _literal(number: float, dtype: DType) -> str:
    """Return a C expression with the exact bits of a float32 or float64."""
    if dtype is FLOAT32:
        return f"as_float(0x{struct.pack('>f', number).hex()})"
    return f"as_double(0x{struct.pack('>d', number).hex()}ull)"


def _format(dtype: DType) -> str:
    """Return the arguments that describe an fp8 dtype to `encode_minifloat` and `decode_minifloat`."""
    return f"8, {dtype._mantissa_bits}, {dtype._bias}, SPECIALS_{str(dtype._specials).upper()}, {dtype._largest_code}"


class _Body:
    """The lines of the function so far. `input_nans` says how a NaN that comes from an input is to be stored."""

    def __init__(self, input_nans: str) -> None:
        self.input_nans = input_nans
        self.lines: list[str] = []
        self.values: dict[steps.Step, _Value] = {}

    def value_of(self, step: steps.Step) -> _Value:
        """Return the variable that holds a step's result, after writing the lines for it if they are not there yet."""
        if step not in self.values:
            self.values[step] = self.fuse(step) or self.apply(step)
        return self.values[step]

    def fuse(self, step: steps.Step) -> _Value | None:
        """Write the lines of the first fusion that ends in this step, or return None if none does."""
        for fusion in FUSIONS:
            value = fusion(self, step)
            if value is not None:
                return value
        return None

    def define(self, dtype: DType, expression: str, nans: str = "NO_NANS") -> _Value:
        """Write a line that gives an expression's value to a new variable, and return that variable."""
        name = f"v{len(self.lines)}"
        self.lines.append(f"const {_c_type(dtype)} {name} = {expression};")
        return _Value(name, dtype, nans)

    def read(self, item: str, dtype: DType, nans: str) -> _Value:
        """Write the line that turns an input's Item into a variable of its dtype."""
        bits = f"low_bits({item})" if dtype.itemsize == 8 else f"{item}.words[0]"
        if dtype._kind == "float":
            return self.define(dtype, f"as_{_c_type(dtype)}({bits})" if dtype.itemsize >= 4 else bits, nans)
        if dtype._bits == 4:
            return self.define(dtype, f"(i32)({bits} << 28) >> 28" if dtype._kind == "int" else f"{bits} & 15")
        if dtype._kind == "int":
            return self.define(dtype, f"({_SIGNED_TYPES[dtype.itemsize]}){bits}")
        return self.define(dtype, f"{bits} != 0" if dtype._kind == "bool" else bits)

    @staticmethod
    def bits(value: _Value) -> str:
        """Return an expression for the bits that are stored for a variable."""
        if value.dtype is FLOAT32 or value.dtype is FLOAT64:
            return f"encode_{value.dtype}({value.name}, {'NO_NANS' if value.is_bfloat16 else value.nans})"
        mask = " & 15" if value.dtype._bits == 4 else ""
        return f"({'u64' if value.dtype.itemsize == 8 else 'u32'}){value.name}{mask}"

    def item(self, value: _Value) -> str:
        """Return an expression for a variable as the Item that is stored."""
        return value.name if _c_type(value.dtype) == "Item" else f"item_of({self.bits(value)}, 0)"

    def apply(self, step: steps.Step) -> _Value:
        """Write the lines for one step."""
        if (item := _stored_item(step)) is not None:
            return self.read(item, step.dtype, self.input_nans)
        if isinstance(step, steps.Number):
            return self.define(FLOAT32, f"launch.numbers->at[{step.index}]", self.input_nans)
        if isinstance(step, steps.RandomBits):
            return self.define(step.dtype, f"random_bits(launch.header->seed, {step.stream}, low_bits(position))")
        if _is_on_bits(step):
            return self.on_bits(step)
        if _is_on_floats(step):
            return self.on_floats(step)
        value = self.value_of(step.operands[0])
        x, nans = value.name, value.nans
        match step:
            case steps.Cast():
                return self.cast(value, step.dtype)
            case steps.RoundToOdd() if value.dtype is FLOAT64:
                return self.define(FLOAT32, f"narrow_to_odd({x}, {nans})", nans)
            case steps.RoundToOdd():
                return self.define(FLOAT64, f"{'signed' if value.dtype == 'int64' else 'unsigned'}_to_odd({x})")
            case steps.RoundToWhole():
                return self.define(FLOAT32, f"(float)rint({x})", nans)
            case steps.RoundStochastically(random=random, to=to):
                bits = self.value_of(random).name
                format = f"{to._mantissa_bits}, {to._bias}, {to._largest_code}"
                return self.define(FLOAT32, f"round_stochastically({x}, {bits}, {format})", nans)
            case steps.Clamp(largest=largest):
                return self.define(step.dtype, f"clamp_{step.dtype}({x}, {_literal(largest, step.dtype)})", nans)
        raise NotImplementedError(f"a GPU has no formula for {type(step).__name__}")

    def operands_of(self, step: steps.Step) -> dict[str, _Value]:
        """Return the variable of each of a step's operands, by its field."""
        return {field: self.value_of(value) for field, value in step.values.items() if isinstance(value, steps.Step)}

    def on_bits(self, step: steps.Step) -> _Value:
        """Write a step that works on the bits of 16-bit floats, without decoding them."""
        infinity = step.operands[-1].dtype._largest_code + 1
        names = {field: value.name for field, value in self.operands_of(step).items()}
        expression = ON_BITS[type(step)].format(**_ABSENT_OPERANDS | names, infinity=infinity)
        return self.define(step.dtype, f"(short)({expression})" if step.dtype == "int16" else expression)

    def on_floats(self, step: steps.Step) -> _Value:
        """Write arithmetic, which for 16-bit floats is done in float32."""
        names = {
            field: (self.to_float32(value) if value.dtype.itemsize == 2 else value).name
            for field, value in self.operands_of(step).items()
        }
        dropped = FLOAT32._mantissa_bits - step.dtype._mantissa_bits
        suffix = "" if step.operands[0].dtype is FLOAT64 else "f"
        expression = _formula_on_floats(step).format(**_ABSENT_OPERANDS | names, f=suffix, dropped=dropped)
        if step.dtype.itemsize == 2:
            return self.from_float32(self.define(FLOAT32, expression, "POSITIVE_NANS"), step.dtype)
        is_finite = isinstance(step, steps.Normalize) and step.is_finite
        return self.define(step.dtype, expression, "NO_NANS" if is_finite else "POSITIVE_NANS")

    def cast(self, value: _Value, result: DType) -> _Value:
        """Write one of the casts that `_has_cast` allows."""
        source, x, nans = value.dtype, value.name, value.nans
        if result.name == "bool":
            return self.define(result, f"{x} != 0")
        if _c_type(result) == "Item":
            return self.define(result, f"item_of({self.bits(value)}, 0)")
        if _is_integer(source):
            in_range = self.clamped(value, result) if _is_integer(result) else x
            return self.define(result, f"({_c_type(result)})({in_range})")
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
        """Return an expression that limits an integer to the range of the integer dtype `result`."""
        least, most = integer_limits(value.dtype)
        low, high = integer_limits(result)
        x, c_type = value.name, _c_type(value.dtype)
        expression = x
        if high < most:
            expression = f"{x} > ({c_type}){high}ull ? ({c_type}){high}ull : {expression}"
        if low > least:
            expression = f"{x} < ({c_type}){low}ll ? ({c_type}){low}ll : {expression}"
        return expression

    def to_float32(self, value: _Value) -> _Value:
        """Write the exact cast of a float of at most 16 bits to float32."""
        code, nans = value.name, value.nans
        if value.dtype.name == "float16":
            return self.define(FLOAT32, f"decode_float16({code}, {nans})", nans)
        if value.dtype.name == "bfloat16":
            return self.define(FLOAT32, f"decode_bfloat16({code})", nans)
        if value.dtype._bits == 4:
            return replace(self.define(FLOAT32, f"decode_float4({code})"), is_bfloat16=True)
        if _is_bare_exponent(value.dtype):
            return replace(self.define(FLOAT32, f"decode_exponent({code})", nans), is_bfloat16=True)
        return replace(
            self.define(FLOAT32, f"decode_minifloat({code}, {_format(value.dtype)})", nans), is_bfloat16=True
        )

    def from_float32(self, value: _Value, result: DType, saturate: bool = False) -> _Value:
        """Write the cast of a float32 to `result`. Only an fp8 result heeds `saturate`."""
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
        if result._bits == 4:
            return self.define(result, f"encode_float4({x})")
        operands = value.sign_and_magnitude or f"{x}, {x}"
        return self.define(result, f"encode_minifloat({operands}, {_format(result)}, {int(saturate)}, {nans})")


def _saturate_in_the_encoder(body: _Body, step: steps.Step) -> _Value | None:
    """Leave out a Clamp before a cast to fp8, since that encoder can saturate at no extra cost."""
    match step:
        case steps.Cast(x=steps.Clamp(x=x)) if x.dtype is FLOAT32:
            if step.dtype._kind == "float" and step.dtype._bits == 8:
                return body.from_float32(body.value_of(x), step.dtype, saturate=True)
    return None


def _divide_by_the_reciprocal(body: _Body, step: steps.Step) -> _Value | None:
    """Divide by a moderate scale through its reciprocal, which neighbouring elements share."""
    match step:
        case steps.DivideByScale(is_moderate=True) if step.dtype is FLOAT32:
            x, scale = body.value_of(step.x).name, body.value_of(step.scale).name
            quotient = body.define(FLOAT32, f"divide_by_reciprocal({x}, {scale})", "POSITIVE_NANS")
            return replace(quotient, sign_and_magnitude=f"{x}, quotient_by_reciprocal({x}, {scale})")
    return None


def _round_stochastically_on_the_bits(body: _Body, step: steps.Step) -> _Value | None:
    """Round stochastically to bfloat16 with one addition, since its bits are the high ones of a float32."""
    match step:
        case steps.Cast(x=steps.RoundStochastically(x=x, random=random)) if step.dtype == "bfloat16":
            value, bits = body.value_of(x), body.value_of(random).name
            code = f"round_stochastically_to_bfloat16({value.name}, {bits}) >> 16"
            return body.define(step.dtype, f"unless_nan({value.name}, {code}, 0x7FC0, 16, {value.nans})")
    return None


# Each writes cheaper lines for an expression that ends in the step, or gives None.
FUSIONS: list[Callable[[_Body, steps.Step], _Value | None]] = [
    _saturate_in_the_encoder,
    _divide_by_the_reciprocal,
    _round_stochastically_on_the_bits,
]
