"""bitsandbytes' NF4, FP4 and LLM.int8."""

from math import gcd, prod
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from qinspect.formats.extents import Extent
from qinspect.formats.safetensors.fields import FlatScales, PackedColumns, Weight, byte_codes, codebook
from qinspect.formats.safetensors.modules import (
    BYTES,
    FLOATS,
    INT8,
    NOT_APPLIED,
    Disagreement,
    InputRounding,
    Length,
    Module,
    Scheme,
    UnreadScheme,
)


class _State(msgspec.Struct):
    shape: Annotated[tuple[Length, ...], msgspec.Meta(min_length=2, max_length=4)]
    blocksize: Length
    nested_blocksize: Length | None = None
    nested_offset: float = 0.0


class Bitsandbytes(Scheme):
    """A flattened 4-bit weight holds two codes a byte, the high nibble first, and describes itself in JSON."""

    states: ClassVar[dict[str, str]] = {f"weight.quant_state.bitsandbytes__{kind}": kind for kind in ("nf4", "fp4")}
    parts = frozenset(("weight.absmax", "weight.quant_map", "SCB", *states))

    def input_rounding(self, module: Module) -> InputRounding | None:
        """LLM.int8 rounds only the channels that have no outlier in the batch."""
        return NOT_APPLIED if "SCB" in module.parts else None

    def read(self, module: Module) -> Weight:
        if "SCB" in module.parts or "weight_format" in module.parts:
            return _llm_int8(module)
        name = next((name for name in self.states if name in module.parts), None)
        if name is None:
            raise Disagreement("weight.quant_state is missing")
        try:
            state = msgspec.json.decode(module.parts[name].array().tobytes(), type=_State)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Disagreement(f"weight.quant_state is damaged: {error}") from error
        rows = prod(state.shape[:-1])
        columns = state.shape[-1]
        if columns % 2:
            raise UnreadScheme("bitsandbytes weights with an odd number of inputs")
        stored = module.part("weight", BYTES | FLOATS)  # any type may hold the bytes
        if 2 * stored.nbytes != rows * columns:
            raise Disagreement(f"weight has {stored.nbytes:,} bytes, but its state says shape {list(state.shape)}")
        blocks = -(-rows * columns // state.blocksize)
        nested = None
        single = {np.dtype(np.float32)}
        if size := state.nested_blocksize:
            values = module.part("weight.nested_quant_map", single, (256,))
            nested = (
                values,
                module.part("weight.nested_absmax", single, (-(-blocks // size),)),
                size,
                state.nested_offset,
            )
        group = gcd(columns, state.blocksize)
        absmax = module.part("weight.absmax", BYTES if nested else FLOATS, (blocks,))
        book = codebook(self.states[name], module.part("weight.quant_map", single, (16,)).array())
        if not np.isfinite(book.values).all():
            raise Disagreement("weight.quant_map holds NaN or Inf")
        packed = Extent(stored.path, stored.offset, (rows, columns // 2), np.dtype(np.uint8))
        scales = FlatScales(absmax, state.blocksize, rows, columns, group, nested)
        return Weight(state.shape, book, PackedColumns(packed, 4, columns, high_first=True), group, scales)


def _llm_int8(module: Module) -> Weight:
    """An LLM.int8 weight. SCB holds each row's largest magnitude, which the code 127 stands for."""
    if "weight_format" in module.parts and module.parts["weight_format"].array().any():
        raise UnreadScheme("LLM.int8 weights in a GPU's own tiled order")
    stored = module.part("weight", INT8)
    scales = module.floats("SCB", stored.shape, (1, stored.shape[-1]), divisor=127.0)
    return Weight(*byte_codes(stored), stored.shape[-1], scales)
