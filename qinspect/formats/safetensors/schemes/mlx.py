"""MLX's affine and float modes."""

import ml_dtypes
import msgspec

from qinspect.formats.safetensors.fields import PackedColumns, Weight, integers, patterns
from qinspect.formats.safetensors.modules import BYTES, POWER_OF_TWO, WORDS, Bits, Length, Module, Scheme, UnreadScheme


class _MlxSettings(msgspec.Struct):
    bits: Bits
    group_size: Length
    mode: str = "affine"


_MLX_FLOATS = {
    ("mxfp4", 4): (ml_dtypes.float4_e2m1fn, POWER_OF_TWO),
    ("nvfp4", 4): (ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn),
    ("mxfp8", 8): (ml_dtypes.float8_e4m3fn, POWER_OF_TWO),
}
"""The types of codes and scales."""


class Mlx(Scheme):
    """MLX's settings, and those that some modules override. `weight` is uint32 [N, K * bits / 32]."""

    parts = frozenset(("biases",))

    usual: _MlxSettings
    modules: dict[str, _MlxSettings]

    def read(self, module: Module) -> Weight:
        settings = self.modules.get(module.name, self.usual)
        stored = module.part("weight", WORDS)
        shape = (*stored.shape[:-1], stored.shape[-1] * 32 // settings.bits)
        tile = (1, settings.group_size)
        codes = PackedColumns(stored, settings.bits, shape[-1])
        if settings.mode == "affine":
            scales = module.floats("scales", shape, tile)
            biases = module.floats("biases", shape, tile)
            return Weight(shape, integers(settings.bits), codes, tile[1], scales, biases=biases)
        if (settings.mode, settings.bits) not in _MLX_FLOATS or "global_scale" in module.parts:
            raise UnreadScheme(f"MLX's {settings.bits}-bit mode {settings.mode!r} with these tensors")
        code_type, scale_type = _MLX_FLOATS[settings.mode, settings.bits]
        scales = module.floats("scales", shape, tile, BYTES, byte_type=scale_type)
        return Weight(shape, patterns(code_type, settings.bits), codes, tile[1], scales)
