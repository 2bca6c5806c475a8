"""Decoding codes whose parameters lie apart from them, one set for each group of a row's columns."""

import numpy as np

import qinspect_kernels.schemes  # noqa: F401  # lets kernels call the formulas
from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.formulas import real_value
from qinspect_kernels.number_types import Array


def decode_groups(
    codes: Array, values: Array, groups: int | Array, scales: Array, zero_points: Array | None, biases: Array | None
) -> Array:
    """scale * (values[code] - zero_point) + bias, as float32.

    Codes are uint8 [rows, columns], and the parameters [rows, groups]. `groups` is the length of a group, or each
    column's group.
    """
    rows, columns = codes.shape
    group_of = np.arange(columns) // groups if isinstance(groups, int) else groups
    parameters = np.zeros((rows, scales.shape[1], 3), np.float32)
    for slot, parameter in enumerate((scales, zero_points, biases)):
        if parameter is not None:
            parameters[..., slot] = parameter
    if group_of.shape != (columns,) or (columns and not 0 <= group_of.min() <= group_of.max() < scales.shape[1]):
        raise ValueError(f"the groups of {columns} columns do not fit scales of shape {scales.shape}")
    table = np.full(256, np.nan, np.float32)  # a code that has no value must show
    table[: len(values)] = values
    out = np.empty((rows, columns), np.float32)
    starts = np.append(np.flatnonzero(np.diff(group_of, prepend=-1)), columns)
    _decode()(np.ascontiguousarray(codes), table, starts.astype(np.uint32), group_of.astype(np.uint32), parameters, out)
    return out


@kernel(lambda: (input_of(np.uint8, 2), array_of("f4"), *[array_of("u4")] * 2, array_of("f4", 3), array_of("f4", 2)))
def _decode(codes: Array, table: Array, starts: Array, group_of: Array, parameters: Array, out: Array) -> None:
    """`starts` cuts a row into runs of columns that are in one group."""
    for row in range(codes.shape[0]):
        own, stored, reals = parameters[row], codes[row], out[row]
        for run in range(starts.size - 1):
            group = group_of[starts[run]]
            scale, zero_point, bias = own[group, 0], own[group, 1], own[group, 2]
            for column in range(starts[run], starts[run + 1]):
                reals[column] = real_value(table[stored[column]], scale, zero_point) + bias
