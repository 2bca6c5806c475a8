"""The table of schemes. In their docstrings, N counts a layer's outputs, K its inputs and G its groups."""

from math import prod

import msgspec

from qinspect.formats.safetensors.fields import Constant, Weight, byte_codes
from qinspect.formats.safetensors.files import Checkpoint
from qinspect.formats.safetensors.modules import FLOAT8, InputRounding, Module, Scheme, UnreadScheme
from qinspect.formats.safetensors.schemes.bitsandbytes import Bitsandbytes
from qinspect.formats.safetensors.schemes.compressed_tensors import CompressedTensors
from qinspect.formats.safetensors.schemes.float8 import FbgemmFloat8, Float8
from qinspect.formats.safetensors.schemes.folded import Hqq, Quanto
from qinspect.formats.safetensors.schemes.gpt_oss import Mxfp4
from qinspect.formats.safetensors.schemes.gptq import AutoRound, Awq, Gptq
from qinspect.formats.safetensors.schemes.mlx import Mlx
from qinspect.formats.safetensors.schemes.modelopt import ModelOpt
from qinspect.formats.safetensors.schemes.torchao import Torchao


class Undeclared(Scheme):
    """With no config, only the weights that leave no doubt: bitsandbytes', and float8 with no scale at all."""

    parts = (
        Bitsandbytes.parts
        | Gptq.parts
        | Float8.parts
        | CompressedTensors.parts
        | Torchao.parts
        | Hqq.parts
        | Quanto.parts
    )

    def input_rounding(self, module: Module) -> InputRounding | None:
        return Bitsandbytes().input_rounding(module)

    def read(self, module: Module) -> Weight:
        if not Bitsandbytes.parts.isdisjoint(module.parts):
            return Bitsandbytes().read(module)
        stored = module.parts.get("weight")
        if stored is None or stored.dtype not in FLOAT8 or not module.parts.keys() <= {"weight", "bias"}:
            raise UnreadScheme("quantized tensors with no quantization_config in a config.json beside them")
        shape, book, codes = byte_codes(module.part("weight", FLOAT8))
        return Weight(shape, book, codes, shape[-1], Constant(1.0, prod(shape[:-1])))


_SCHEMES: dict[str, type[Scheme]] = {
    "compressed-tensors": CompressedTensors,
    "gptq": Gptq,
    "awq": Awq,
    "fp8": Float8,
    "bitsandbytes": Bitsandbytes,
    "modelopt": ModelOpt,
    "mxfp4": Mxfp4,
    "auto-round": AutoRound,
    "intel/auto-round": AutoRound,
    "torchao": Torchao,
    "fbgemm_fp8": FbgemmFloat8,
    "hqq": Hqq,
    "quanto": Quanto,
}


def scheme_of(checkpoint: Checkpoint) -> Scheme:
    """The scheme that the checkpoint's config declares. Raises UnreadScheme, or msgspec.ValidationError."""
    settings = checkpoint.settings
    method = checkpoint.method
    if not settings:
        return Undeclared()
    if not method and "bits" in settings and "group_size" in settings:
        usual = {key: settings[key] for key in ("bits", "group_size")}
        modules = {name: usual | own for name, own in settings.items() if isinstance(own, dict)}
        return msgspec.convert({"usual": settings, "modules": modules}, Mlx, strict=False)
    if method not in _SCHEMES:
        raise UnreadScheme(f"the quant_method {method!r}")
    if method == "torchao":
        return Torchao(checkpoint.header_notes)
    return msgspec.convert(settings, _SCHEMES[method], strict=False)
