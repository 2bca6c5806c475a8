"""The records of the arithmetics and the targets. Importing this does not load NumPy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from qinspect_kernels.integer.roundings import Adding, Requantizing, Scaling

ProductForm = Literal["fully_connected", "matmul", "conv", "depthwise"]


@dataclass(frozen=True)
class Delegate:
    """A library that takes over the 8-bit layers that it can. Ratios are an input's scale over the output's."""

    product: Scaling
    """For uint8 inputs, and for int8 inputs whose weights have zero point 0."""
    requantize: Requantizing
    """For a requantize that keeps its type, with a ratio in `requantize_ratios`."""
    requantize_ratios: tuple[float, float]
    """Both ends are included."""
    add: Adding
    add_ratios: tuple[float, float]
    """The upper end is excluded."""


@dataclass(frozen=True)
class Arithmetic:
    """A named way of rounding integer layers. The roundings are those of docs/integer-kernels.md."""

    name: str
    products: Mapping[ProductForm, Scaling]
    """How a 32-bit accumulator becomes a code."""
    wide_products: Mapping[ProductForm, Scaling]
    """How a 64-bit accumulator becomes a code."""
    requantize: Requantizing
    add: Adding
    byte_requantize: Requantizing | None = None
    """Replaces `requantize` from one 8-bit type to another."""
    vector_add: Adding | None = None
    """Replaces `add` for an 8-bit result, and for inputs of one shape."""
    delegate: Delegate | None = None
    """Has the first choice of layers. The other fields apply to those that it leaves."""
    only_requantizes_differently: bool = False
    """It repeats another arithmetic in products and additions, so replay does not list it for them."""


def _every_form(rounding: Scaling) -> dict[ProductForm, Scaling]:
    return dict.fromkeys(get_args(ProductForm), rounding)


# The limits are those of XNNPACK's operators that convert and add.
_XNNPACK = Delegate(
    product="float",
    requantize="xnnpack-convert",
    requantize_ratios=(2.0**-8, 2.0**7),
    add="xnnpack-add",
    add_ratios=(2.0**-10, 256.0),
)
_TFLITE_REFERENCE = Arithmetic(
    "tflite-reference",
    products={**_every_form("tflite-double"), "fully_connected": "tflite-float64"},
    wide_products={**_every_form("tflite-int64"), "fully_connected": "tflite-float64"},
    requantize="tflite-double",
    add="tflite-double",
)
_TFLITE_OPTIMIZED = replace(
    _TFLITE_REFERENCE,
    name="tflite-optimized",
    products={**_every_form("tflite-double-half-up"), "matmul": "tflite-double"},
    byte_requantize="tflite-double-half-up",
    vector_add="tflite-vector",
)
_NNAPI = replace(_TFLITE_REFERENCE, name="nnapi", products=_every_form("tflite-double"), requantize="nnapi")

_ARITHMETICS = (
    Arithmetic(
        "onnxruntime",
        products=_every_form("float"),
        wide_products=_every_form("float"),
        requantize="dequantize-quantize",
        add="float",
    ),
    replace(_TFLITE_OPTIMIZED, name="xnnpack", delegate=_XNNPACK),
    _TFLITE_REFERENCE,
    _TFLITE_OPTIMIZED,
    Arithmetic(
        "tflite-single-rounding",
        products=_every_form("tflite-single"),
        wide_products=_every_form("tflite-int64"),
        requantize="tflite-single",
        add="tflite-single",
    ),
    _NNAPI,
    replace(_NNAPI, name="nnapi-2018", requantize="nnapi-2018", only_requantizes_differently=True),
)

ARITHMETICS: Mapping[str, Arithmetic] = {arithmetic.name: arithmetic for arithmetic in _ARITHMETICS}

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
_WIDENED_SOFTMAX = 1 / 65536, -32768
_MOVES_CODES = frozenset(
    {"max_pool", "average_pool", "concat", "reshape", "transpose", "pick", "pad", "resize", "minimum", "maximum"}
)


@dataclass(frozen=True)
class Target:
    """A backend that users deploy on, and what it demands beyond the file format. The defaults demand nothing."""

    name: str
    summary: str
    arithmetic: str | None = None
    """The name in `ARITHMETICS` of the way in which it rounds, if that is known."""
    formats: tuple[str, ...] = ()
    """The formats that it loads. With none, it stands for no one runtime, and applies to any."""
    limits: str | None = None
    """The module of `backends.limits` that says which operators it refuses, or leaves in float or on the CPU."""
    on_cpu: bool = True
    """If not, the faults of a CPU's fused kernels are not the model's, so outputs are judged without those."""
    timed_formats: tuple[str, ...] = ()
    """The formats whose own runtime's latency on this CPU says something about the target."""
    symmetric: bool = False
    """Every zero point must be 0."""
    symmetric_filters: frozenset[str] = frozenset()
    """Types whose zero point must be 0 in the weights of a dense or convolution layer."""
    symmetric_activations: frozenset[str] = frozenset()
    positive_weight_scales: bool = False
    reads_bias_axis: bool = True
    """If not, a bias's scales run along its one axis, whichever axis the file states."""
    pair_saturation: Literal["error", "warning"] | None = None
    """How grave it is if two u8 x s8 products exceed int16: on all of its CPUs, or only on some."""
    wide_accumulator_bits: int = 64
    """For layers with inputs or weights of more than 8 bits that do not state their own width."""
    max_multiplier: float | None = None
    """A dense or convolution layer's requantization multiplier must be below it."""
    fast_multipliers: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By layer kind, the multipliers outside which the layer falls back to a slow kernel."""
    shared_parameters: frozenset[str] = frozenset()
    """Layer kinds that do not requantize."""
    shared_types: tuple[str, ...] = ("int8",)
    """The types for which that holds."""
    fixed_outputs: Mapping[tuple[str, str], tuple[float, int]] = field(default_factory=dict)
    """By layer kind and type, the prescribed output scale and zero point."""
    float16_parameters: bool = False
    sixteen_bits: bool = True
    """A repair may widen single tensors to 16-bit integers."""

    def fixed_output(self, kind: str, type_name: str, widens: bool) -> tuple[float, int] | None:
        """The scale and zero point that it prescribes for a layer's result. `widens` means from 8 bits to 16."""
        prescribed = self.fixed_outputs.get((kind, type_name))
        return _WIDENED_SOFTMAX if prescribed and widens and kind == "softmax" else prescribed


_MICRO = Target(
    "tflite-micro",
    "TensorFlow Lite Micro's reference kernels",
    arithmetic="tflite-reference",
    formats=("tflite",),
    limits="micro",
    symmetric_filters=frozenset({"int8"}),
    symmetric_activations=frozenset({"int16"}),
    positive_weight_scales=True,
    reads_bias_axis=False,
    max_multiplier=2.0**31,
    shared_parameters=_MOVES_CODES,
    fixed_outputs=_FIXED_OUTPUTS,
)

_TARGETS = (
    Target(
        "onnxruntime",
        "ONNX Runtime on a CPU",
        arithmetic="onnxruntime",
        formats=("onnx",),
        timed_formats=("onnx",),
        pair_saturation="warning",
    ),
    Target(
        "openvino",
        "OpenVINO's CPU plugin",
        formats=("openvino", "onnx", "tflite"),
        timed_formats=("openvino",),
        pair_saturation="warning",
    ),
    replace(
        _MICRO,
        name="litert",
        summary="LiteRT with its default XNNPACK delegate",
        arithmetic="xnnpack",
        limits=None,
        timed_formats=("tflite",),
        reads_bias_axis=True,
        max_multiplier=256.0,
        fast_multipliers={"add": _XNNPACK.add_ratios, "sub": _XNNPACK.add_ratios, "mul": (2.0**-16, 256.0)},
    ),
    _MICRO,
    replace(
        _MICRO,
        name="ethos-u",
        summary="Arm's Ethos-U55 and U65, through the Vela compiler",
        arithmetic=None,
        limits="ethos_u",
        on_cpu=False,
        sixteen_bits=False,
    ),
    Target("qnn", "Qualcomm's NPU, through onnxruntime's QNN provider", formats=("onnx",), limits="qnn", on_cpu=False),
    Target(
        "nnapi",
        "Android's Neural Networks API",
        arithmetic="nnapi",
        formats=("tflite", "onnx"),
        limits="nnapi",
        on_cpu=False,
        positive_weight_scales=True,
        symmetric_activations=frozenset({"int16"}),
        wide_accumulator_bits=32,
        shared_parameters=_MOVES_CODES - {"concat", "minimum", "maximum"},
        shared_types=("int8", "uint8"),
        sixteen_bits=False,
        fixed_outputs=_FIXED_OUTPUTS,
    ),
    Target(
        "tensorrt",
        "NVIDIA TensorRT with explicit quantization",
        formats=("onnx",),
        limits="tensorrt",
        on_cpu=False,
        symmetric=True,
        positive_weight_scales=True,
        sixteen_bits=False,
    ),
    Target(
        "executorch",
        "ExecuTorch with its XNNPACK delegate",
        formats=("executorch",),
        positive_weight_scales=True,
        max_multiplier=256.0,
    ),
    Target("pytorch", "PyTorch, before the program is lowered to a backend", formats=("pytorch",)),
    Target("x86-avx2", "x86 CPUs without VNNI", timed_formats=("onnx", "openvino"), pair_saturation="error"),
    Target("float16", "any backend that holds scales and bounds in float16", float16_parameters=True),
    Target("checkpoint", "an LLM checkpoint, for no backend in particular"),
)

TARGETS: Mapping[str, Target] = {target.name: target for target in _TARGETS}
