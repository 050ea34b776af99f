"""A short row of numbers as one value in Numba, so that arithmetic on it takes the processor's vector instructions.

A loop over a dozen numbers spends several times longer in checking that its arrays do not overlap.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _Vector(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.count))


def _address(context: Any, builder: Any, table: Any, arguments: Any, kind: Lanes) -> Any:
    data = context.make_array(table)(context, builder, arguments[0]).data
    first = builder.gep(data, [builder.mul(arguments[1], arguments[1].type(kind.count))])
    return builder.bitcast(first, context.get_value_type(kind).as_pointer())


@intrinsic
def load(typing: Any, table: Any, row: Any, lanes: Any) -> Any:
    """A row of a contiguous table, which has as many columns as the tuple ``lanes`` has entries."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, table, arguments, signature.return_type), align=8)

    return Lanes(len(lanes))(table, types.int64, lanes), build


@intrinsic
def store(typing: Any, table: Any, row: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, table, arguments, value), align=8)

    return types.void(table, types.int64, value), build


@intrinsic
def total(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double, name = ir.DoubleType(), f"llvm.vector.reduce.fadd.v{value.count}f64"
        add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(double, [double, arguments[0].type]), name)
        return builder.call(add, [double(-0.0), arguments[0]], fastmath=["reassoc"])

    return types.float64(value), build


def _arithmetic(operation: Any, instruction: str) -> None:
    """Between two rows, or a row and a number."""

    @type_callable(operation)
    def kind(typing: Any) -> Any:
        return lambda a, b: next((own for own in (a, b) if isinstance(own, Lanes)), None)

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, Lanes, types.Number)
    @lower_builtin(operation, types.Number, Lanes)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = []
        for own, value in zip(signature.args, arguments, strict=True):
            if not isinstance(own, Lanes):
                numbers = [context.cast(builder, value, own, types.float64)] * signature.return_type.count
                value = context.get_value_type(signature.return_type)(None)
                for lane, number in enumerate(numbers):
                    value = builder.insert_element(value, number, ir.IntType(32)(lane))
            rows.append(value)
        return getattr(builder, instruction)(*rows, flags=["contract"])


for _pair in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"), (operator.truediv, "fdiv"):
    _arithmetic(*_pair)
