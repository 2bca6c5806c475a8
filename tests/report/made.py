"""Results with made-up figures, which no change to the rules or the kernels can move."""

import math

import numpy as np
from msgspec import structs

from qinspect.model.findings import Finding
from qinspect.model.inspection import Coverage, Inspection, Parameter, Provenance, TensorResult
from qinspect.model.measurements import Accumulated, Bulk, Channels, Histograms, Local, Observed, OutputResult, Replay
from qinspect.model.storage import Storage
from qinspect_kernels.histogram import Histogram

HOSTILE = (
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "=SUM(A1:A9)",
    "@everyone, see #1",
    "::error file=x::planted",
    "a\n::error::planted\r##[error]planted",
    "\x1b[31mred\x1b]0;title\x07\x00",
    "$\\frac{1}{$ `a` | **b** [c](http://localhost/) 100%0A",
    "x[/y]{0}]]>\u202e权重\ufffe",
)


def local(sqnr_db, clipped=0.0, zeroed=0.01):
    return Local(
        source="inputs", sqnr_db=sqnr_db, clipped=clipped, zeroed=zeroed, levels_used=200, rmse_steps=0.29,
        mean_error=0.0, max_error=0.01, clipping_share=0.0,
    )  # fmt: skip


def parameter(name, *values):
    array = np.array(values, np.float32)
    finite = array[np.isfinite(array)]
    return Parameter(name, array.size, float(finite.min()), float(finite.max()), array.size - finite.size, array)


def tensor(name, depth=0, scale=(0.5,), **fields):
    defaults = {
        "role": "activation", "dtype": "int8", "granularity": "axis" if len(scale) > 1 else "tensor", "shape": "[?, 3]",
        "op": "Gemm", "scheme": "affine", "levels": 256, "range": (-64.0, 63.5),
        "parameters": (parameter("scale", *scale), parameter("zero_point", 0)),
    }  # fmt: skip
    return TensorResult(name=name, depth=depth, **defaults | fields)


def finding(rule="degenerate-range", severity="error", *tensors, channels=()):
    return Finding(rule, severity, tensors, channels, "the scale is 0", "calibrate again")


def inspection(*tensors, **fields):
    return Inspection(**{"model": "m.onnx", "format": "onnx", "target": "onnxruntime", "tensors": tensors} | fields)


def measured(name, depth, sqnr_db, **fields):
    bell = Histogram(np.linspace(-80, 80, 9), np.array([1, 4, 90, 700, 650, 80, 3, 1]))
    by_channel = np.array([9, np.inf, np.nan])
    error = Histogram(np.array([-0.5, 0, 0, 0.5]), np.array([700, 129, 700]))
    return tensor(
        name, depth, local=local(sqnr_db, 0.002), accumulated=Accumulated(sqnr_db - 3, 0.99),
        observed=Observed(count=1529, minimum=-80.0, maximum=80.0, rms=11.0, nan=0, inf=0),
        histograms=Histograms(source="inputs", unit="real", range=(-64.0, 63.5), input=bell, output=bell, error=error),
        channels=Channels(axis=1, minimum=-np.ones(3, "f"), maximum=np.ones(3, "f"), sqnr_db=by_channel),
        **fields,
    )  # fmt: skip


def broken():
    sums = Histogram(np.array([-4e4, 0, 4e4]), np.array([5, 7]))
    replay = Replay(
        rounding="float", mismatched=0, saturated=0.1, changed_by={"avx2": 0.25}, accumulator_bits=32, spare_bits=15,
        accumulators=sums,
    )  # fmt: skip
    return inspection(
        tensor("conv1.weight", 1, (0.5, math.nan, 0.25), role="weight", severity="error", invalid="scale nan"),
        measured("relu1", 2, 9.5, severity="warning", impact=0.75, replay=replay),
        measured("logits", 3, 31.0, severity="warning", impact=0.125),
        measured("pixels", 0, math.inf),
        findings=(
            Finding("non-finite-range", "error", ("conv1.weight",), (1,), "scale nan (1 of 3)", "check the weights"),
            Finding("values-zeroed", "warning", ("relu1", "logits"), (), "80% of the values round to 0", "use 16 bits"),
        ),
        outputs=(OutputResult(name="logits", sqnr_db=7.5, cosine=0.91, max_error=20.0, top1_agreement=0.85),),
        coverage=Coverage(samples=32, matched=3, unmatched=("conv1.weight",), notes=("1 layer was not replayed.",)),
        provenance=Provenance(reference="float.onnx", inputs="x.npz", sha256={"m.onnx": "ab" * 32}, files=("m.onnx",)),
    )  # fmt: skip


def masked():
    """Attention scores whose range is set by a mask's constant, so that the real ones all round to 0."""
    whole = Histogram(np.array([-3.4e38, -3.4e38, 0, 0]), np.array([800, 0, 200]))
    bulk = Bulk(Histogram(np.linspace(-6, 6, 5), np.array([10, 90, 90, 10])), share=0.2, sentinels=0.8)
    scores = measured("scores", 0, 764.0, severity="error")
    histograms = structs.replace(scores.histograms, range=(-3.4e38, 0.0), input=whole, output=whole, bulk=bulk)
    findings = (Finding("sentinel-range", "error", ("scores",), (), "a mask set the range", "leave it in float"),)
    return inspection(structs.replace(scores, histograms=histograms), findings=findings)


def transformer():
    """Twelve blocks in a chain, each with a weight and two activations. Block 3 has nearly all the loss."""
    tensors = []
    for layer in range(12):
        block = f"layer.{layer}"
        weight, scores, hidden = f"onnx::MatMul_{754 + layer}", f"/{block}/attention/MatMul_3", f"/{block}/ffn/Add"
        before = (f"/layer.{layer - 1}/ffn/Add",) * (layer > 0)
        after = (f"/layer.{layer + 1}/attention/MatMul_3",) * (layer < 11)
        fault = {"severity": "warning", "impact": 0.3334} if layer == 3 else {"impact": 3e-5 + layer * 1e-9}
        common = {"block": block, "op": "MatMul"}
        tensors += [
            measured(
                weight,
                3 * layer,
                45.0,
                role="weight",
                label=f"{block}/attention/query weight",
                consumers=(scores,),
                **common,
            ),
            measured(
                scores, 3 * layer + 1, 33.0 - layer, producers=(weight, *before), consumers=(hidden,), **common, **fault
            ),
            measured(hidden, 3 * layer + 2, 60.0 + layer, producers=(scores,), consumers=after, block=block, op="Add"),
        ]
    findings = (finding("values-zeroed", "warning", "/layer.3/attention/MatMul_3"),)
    return inspection(*tensors, findings=findings, outputs=broken().outputs)


def hostile():
    """A hostile name wherever a name or a sentence can go."""
    return inspection(
        *(measured(name, depth, 20.0, op=name, gap=name, impact=0.1) for depth, name in enumerate(HOSTILE)),
        model=HOSTILE[4] + HOSTILE[0],
        findings=tuple(Finding("degenerate-range", "error", (name, *HOSTILE), (), name, name) for name in HOSTILE),
        outputs=tuple(OutputResult(name=name, sqnr_db=1.0, cosine=0.5, max_error=1.0) for name in HOSTILE),
        coverage=Coverage(notes=HOSTILE, failure=HOSTILE[5]),
        provenance=Provenance(inputs=HOSTILE[0], sha256=dict.fromkeys(HOSTILE, "00")),
    )


def checkpoint():
    storage = Storage(bits_per_weight=4.5, code_entropy_bits=3.6, code_shares=(0.1, 0.4, 0.4, 0.1))
    packed = {"role": "weight", "scheme": "packed", "parameters": (), "range": None, "storage": storage}
    names = [f"blk.{layer}.{part}.weight" for layer in range(3) for part in ("attn_q", "ffn_$up^$")]
    tensors = (tensor(name, depth, local=local(20.0 + depth), **packed) for depth, name in enumerate(names))
    return inspection(*tensors, format="gguf", target="checkpoint")
