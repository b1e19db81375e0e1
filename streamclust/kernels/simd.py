"""A SIMD vector of sixteen float32 lanes, for kernels.

numba vectorises only long, simple loops. These operations are LLVM's generic vector instructions, which it lowers to
whatever the CPU has: AVX-512, AVX2, NEON or scalars. `+ - * /` work between lanes, and with a number on either side.
Nothing here checks bounds: a load or store touches `LANES` values from its index on, in a C-ordered array.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Whether `load` takes float16, which numba knows only as the bits of uint16.
SUPPORTS_FLOAT16 = {"+avx2", "+f16c"} <= set(_FEATURES.split(","))
# How many lanes stay in registers beside the operands. Sums that spill make a product three times as slow on AVX2.
_ACCUMULATOR_COUNT = 12 if "+avx512f" in _FEATURES.split(",") else 6
_HALVES = ir.VectorType(ir.HalfType(), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA_BITS = ir.Constant(_INTEGERS, [23] * LANES)
_ONE_BITS = ir.Constant(_INTEGERS, [0x3F800000] * LANES)
_ROOT_HALF_BITS = ir.Constant(_INTEGERS, [0x3F3504F3] * LANES)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _FLOATS))


def _to_lanes(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _lanes:
        return value
    number = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(ir.Constant(_FLOATS, None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, None))


def _make_codegen(build: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *(_to_lanes(context, builder, *p) for p in zip(values, signature.args, strict=True)))

    return generate


def _make_intrinsic(build: Callable[..., Any], result: Any = _lanes) -> Any:
    """Make an intrinsic of one or two operands from a function that builds its instructions."""
    generate = _make_codegen(build)
    if build.__code__.co_argcount == 2:
        return intrinsic(lambda typing, a: (result(a), generate))
    return intrinsic(lambda typing, a, b: (result(a, b), generate))


def _call_llvm(builder: Any, name: str, result: Any, *values: Any, flags: tuple[str, ...] = ()) -> Any:
    function_type = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values, fastmath=flags)


def _build_round_log2(builder: Any, x: Any) -> Any:
    halves = builder.sub(builder.bitcast(x, _INTEGERS), _ROOT_HALF_BITS)
    return builder.sitofp(builder.ashr(halves, _MANTISSA_BITS), _FLOATS)


def _build_exp2(builder: Any, n: Any) -> Any:
    return builder.bitcast(builder.add(builder.shl(builder.fptosi(n, _INTEGERS), _MANTISSA_BITS), _ONE_BITS), _FLOATS)


splat = _make_intrinsic(lambda builder, x: x)
maximum = _make_intrinsic(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _make_intrinsic(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
sqrt = _make_intrinsic(lambda builder, x: _call_llvm(builder, "sqrt", _FLOATS, x))
rint = _make_intrinsic(lambda builder, x: _call_llvm(builder, "rint", _FLOATS, x))
round_log2 = _make_intrinsic(_build_round_log2)  # the whole number nearest to log2(x), for positive normal x
exp2 = _make_intrinsic(_build_exp2)  # for whole n from -126 to 127
reduce_sum = _make_intrinsic(
    lambda builder, x: _call_llvm(
        builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), x, flags=("reassoc",)
    ),
    types.float32,
)
reduce_max = _make_intrinsic(
    lambda builder, x: _call_llvm(builder, "vector.reduce.fmax", ir.FloatType(), x, flags=("nnan",)), types.float32
)


def _register_operator(name: str, instruction: str) -> None:
    """Give lanes an arithmetic operator and its in-place form."""
    generate = _make_codegen(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for symbol in (getattr(operator, name), getattr(operator, f"i{name}")):
        type_callable(symbol)(lambda typing: lambda a, b: _lanes if _lanes in (a, b) else None)
        for operands in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
            lower_builtin(symbol, *operands)(generate)


_register_operator("add", "fadd")
_register_operator("sub", "fsub")
_register_operator("mul", "fmul")
_register_operator("truediv", "fdiv")


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: list[Any]) -> Any:
    has_layout = array_type.layout == "C" and array_type.ndim == len(index)
    if array_type.dtype not in (types.float32, types.uint16) or not has_layout:
        raise TypeError(f"lanes need a C-ordered float32 array and an index for each axis, not {array_type}")
    structure = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, structure, index)


def _get_indexed_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pairs = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True)
    index = [context.cast(builder, value, value_type, types.intp) for value, value_type in pairs]
    return _get_pointer(context, builder, signature.args[0], values[0], index)


def _load(builder: Any, pointer: Any) -> Any:
    if pointer.type.pointee == ir.FloatType():
        return builder.load(builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)
    return builder.fpext(builder.load(builder.bitcast(pointer, _HALVES.as_pointer()), align=2), _FLOATS)


def _store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return the lanes of `array` that start at `index`, a tuple."""
    return _lanes(array, index), lambda *call: _load(call[1], _get_indexed_pointer(*call))


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes into `array` from `index` on."""
    return types.void(array, index, _lanes), lambda *call: _store(call[1], _get_indexed_pointer(*call), call[3][2])


def _make_clamped_range(builder: Any, first: Any, end: Any, count: int) -> list[Any]:
    """Return `count` consecutive integers from `first`, clamped to `end - 1`."""
    last = builder.sub(end, end.type(1))
    numbers = (builder.add(first, first.type(step)) for step in range(count))
    return [builder.select(builder.icmp_signed("<", number, last), number, last) for number in numbers]


def make_tile_intrinsic(height: int, width: int) -> Any:
    """Make the inner loop of `apply_affine` for `height` rows by `width` panels, whose sums stay in registers.

    It takes `(x, packed, out, first row, rows, first panel)`. Where rows or panels run out it repeats the last.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def get_pointer(array: int, *index: Any) -> Any:
            return _get_pointer(context, builder, signature.args[array], values[array], list(index))

        packed = context.make_array(signature.args[1])(context, builder, values[1])
        (panels, depth, _), number = cgutils.unpack_tuple(builder, packed.shape), values[3].type
        rows, inputs = _make_clamped_range(builder, values[3], values[4], height), builder.sub(depth, number(1))
        all_columns = [
            (p, number(lane)) for p in _make_clamped_range(builder, values[5], panels, width) for lane in (0, LANES)
        ]
        group_size = max(1, _ACCUMULATOR_COUNT // height)
        for first in range(0, len(all_columns), group_size):
            columns = all_columns[first : first + group_size]
            biases = [_load(builder, get_pointer(1, panel, inputs, lane)) for panel, lane in columns]
            sums = [[cgutils.alloca_once_value(builder, bias) for bias in biases] for _ in rows]
            with cgutils.for_range(builder, inputs) as loop:
                weights = [_load(builder, get_pointer(1, panel, loop.index, lane)) for panel, lane in columns]
                for row, row_sums in zip(rows, sums, strict=True):
                    x = _to_lanes(context, builder, builder.load(get_pointer(0, row, loop.index)), types.float32)
                    for weight, accumulator in zip(weights, row_sums, strict=True):
                        builder.store(
                            _call_llvm(builder, "fmuladd", _FLOATS, x, weight, builder.load(accumulator)), accumulator
                        )
            for row, row_sums in zip(rows, sums, strict=True):
                for (panel, lane), accumulator in zip(columns, row_sums, strict=True):
                    column = builder.add(builder.mul(panel, number(2 * LANES)), lane)
                    _store(builder, get_pointer(2, row, column), builder.load(accumulator))

    return intrinsic(
        lambda typing, x, packed, out, row, rows, panel: (types.void(x, packed, out, *[types.intp] * 3), generate)
    )


@intrinsic
def transpose(typing: Any, source: Any, source_layout: Any, target: Any, target_layout: Any) -> Any:
    """Copy a square of `LANES` by `LANES` values from one float32 array to another, with rows and columns swapped.

    `source_layout` and `target_layout` are each `(start, step, count)` in flat indices: where the first row is, how far
    apart rows are, and how many there are. Missing rows repeat the last on reading, and are left out on writing.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def get_rows(value_type: Any, array: Any, layout: Any) -> list[Any]:
            start, step, count = cgutils.unpack_tuple(builder, layout)
            first = builder.gep(context.make_array(value_type)(context, builder, array).data, [start])
            return [
                builder.gep(first, [builder.mul(i, step)])
                for i in _make_clamped_range(builder, count.type(0), count, LANES)
            ]

        square, half = [_load(builder, row) for row in get_rows(source, *values[:2])], LANES // 2
        zips = [ir.Constant(_INTEGERS, [side + i // 2 + i % 2 * LANES for i in range(LANES)]) for side in (0, half)]
        for _ in range(LANES.bit_length() - 1):
            square = [builder.shuffle_vector(square[i], square[i + half], mask) for i in range(half) for mask in zips]
        for row, value in reversed(list(zip(get_rows(target, *values[2:]), square, strict=True))):
            _store(builder, row, value)

    layout = types.UniTuple(types.intp, 3)
    return types.void(source, layout, target, layout), generate
