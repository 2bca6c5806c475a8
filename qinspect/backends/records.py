"""The backends that a model can be meant for, as records of their limits. Importing this does not load NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

_FIXED_OUTPUTS = {
    ("softmax", "int8"): (1 / 256, -128),
    ("softmax", "uint8"): (1 / 256, 0),
    ("softmax", "int16"): (1 / 32768, 0),
    ("sigmoid", "int8"): (1 / 256, -128),
    ("sigmoid", "uint8"): (1 / 256, 0),
    ("sigmoid", "int16"): (1 / 32768, 0),
    ("tanh", "int8"): (1 / 128, 0),
    ("tanh", "uint8"): (1 / 128, 128),
    ("tanh", "int16"): (1 / 32768, 0),
    ("l2_normalize", "int8"): (1 / 128, 0),
    ("l2_normalize", "uint8"): (1 / 128, 128),
    ("log_softmax", "int8"): (1 / 16, 127),
    ("log_softmax", "uint8"): (1 / 16, 255),
}
_MOVES_CODES = frozenset(
    {"max_pool", "average_pool", "concat", "reshape", "transpose", "pick", "pad", "resize", "minimum", "maximum"}
)


@dataclass(frozen=True)
class Target:
    """What a backend demands beyond the file format. The defaults demand nothing."""

    name: str
    summary: str
    symmetric: bool = False
    """Every zero point must be 0."""
    symmetric_filters: frozenset[str] = frozenset()
    """Types whose zero point must be 0 in the weights of a dense or convolution layer."""
    symmetric_activations: frozenset[str] = frozenset()
    positive_weight_scales: bool = False
    pair_saturation: Literal["error", "note"] | None = None
    """How grave it is if two u8 x s8 products exceed int16: certain to matter, or only on some CPUs."""
    wide_accumulator_bits: int = 64
    """For layers with inputs or weights of more than 8 bits. Narrower layers accumulate in 32."""
    max_multiplier: float | None = None
    """A dense or convolution layer's requantization multiplier must be below it."""
    fast_multipliers: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By layer kind, the multipliers outside which the layer falls back to a slow kernel."""
    shared_parameters: frozenset[str] = frozenset()
    """Layer kinds that do not requantize int8."""
    fixed_outputs: Mapping[tuple[str, str], tuple[float, int]] = field(default_factory=dict)
    """By layer kind and type, the prescribed output scale and zero point."""
    float16_parameters: bool = False
    sixteen_bits: bool = True
    """A repair may widen single tensors to 16-bit integers."""


_MICRO = Target(
    "tflite-micro",
    "TensorFlow Lite Micro's reference kernels",
    symmetric_filters=frozenset({"int8"}),
    symmetric_activations=frozenset({"int16"}),
    positive_weight_scales=True,
    max_multiplier=2.0**31,
    shared_parameters=_MOVES_CODES,
    fixed_outputs=_FIXED_OUTPUTS,
)

_ALL = (
    Target("onnxruntime", "ONNX Runtime on a CPU", pair_saturation="note"),
    Target("openvino", "OpenVINO's CPU plugin", pair_saturation="note"),
    replace(
        _MICRO,
        name="litert",
        summary="LiteRT with its default XNNPACK delegate",
        max_multiplier=256.0,
        fast_multipliers={"add": (2.0**-10, 256.0), "sub": (2.0**-10, 256.0), "mul": (2.0**-16, 256.0)},
    ),
    _MICRO,
    Target(
        "nnapi",
        "Android's Neural Networks API",
        positive_weight_scales=True,
        symmetric_activations=frozenset({"int16"}),
        wide_accumulator_bits=32,
        fixed_outputs=_FIXED_OUTPUTS,
    ),
    Target(
        "tensorrt",
        "NVIDIA TensorRT with explicit quantization",
        symmetric=True,
        positive_weight_scales=True,
        sixteen_bits=False,
    ),
    Target("x86-avx2", "x86 CPUs without VNNI", pair_saturation="error"),
    Target("float16", "any backend that holds scales and bounds in float16", float16_parameters=True),
    Target("checkpoint", "an LLM checkpoint, for no backend in particular"),
)

TARGETS: Mapping[str, Target] = {target.name: target for target in _ALL}
