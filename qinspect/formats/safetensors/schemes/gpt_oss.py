"""The MXFP4 experts of gpt-oss."""

from dataclasses import replace

from qinspect.formats.safetensors.fields import Weight, float4_codes
from qinspect.formats.safetensors.modules import BYTES, POWER_OF_TWO, Disagreement, Module, Scheme, UnreadScheme

_BLOCK = 32


class Mxfp4(Scheme):
    """NAME_blocks is uint8 [experts, N, K / 32, 16], the low nibble first. NAME_scales holds powers of two."""

    parts = frozenset(("blocks", "scales"))
    reads_stacked_experts = True

    def read(self, module: Module) -> Weight:
        if not module.is_stacked:
            raise UnreadScheme("mxfp4 weights other than stacked experts")
        blocks = module.part("blocks", BYTES)
        if len(blocks.shape) != 4 or 2 * blocks.shape[-1] != _BLOCK:
            raise Disagreement(f"blocks has shape {list(blocks.shape)}, but MXFP4 has 16 bytes to a block")
        experts, outputs, groups, size = blocks.shape
        shape, book, codes = float4_codes(replace(blocks, shape=(experts, outputs, groups * size)))
        scales = module.floats("scales", shape, (1, _BLOCK), BYTES | {POWER_OF_TWO}, byte_type=POWER_OF_TWO)
        return Weight(shape, book, codes, _BLOCK, scales, is_transposed=True)
