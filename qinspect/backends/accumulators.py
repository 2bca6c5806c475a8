"""The width of a dense or convolution layer's accumulator, for rules and replay alike. This does not load Numba."""

from qinspect.model.graph import Layer

_BITS_OF_STORAGE = {"int32": 32, "int64": 64}


def accumulator_bits(layer: Layer, operand_levels: int, unstated_bits: int) -> int:
    """The bits in which the layer sums its products. `operand_levels` is of the wider of its input and weights.

    Operands of up to 8 bits are summed in 32. For wider ones, an integer layer states the width by the type of its
    raw output, or else of its bias, from which the sum starts. A layer that states none gets `unstated_bits`.
    """
    if operand_levels <= 2**8:
        return 32
    raw_output = layer.outputs[0] if layer.accumulates else None
    for tensor in (raw_output, layer.input(2)):
        if layer.integer and tensor is not None and tensor.storage in _BITS_OF_STORAGE:
            return _BITS_OF_STORAGE[tensor.storage]
    return unstated_bits
