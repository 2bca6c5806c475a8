"""Rules on what a device computes, from `--device` or `--dumps`."""

from collections.abc import Iterator

from qinspect.model import judge
from qinspect.model.device import CauseKind, DeviceDifference
from qinspect.model.findings import Severity
from qinspect.model.graph import Tensor
from qinspect.model.measurements import DeviceRun
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import counted, listed, percent

_HIDDEN_BY_CAPTURING = 4.0
"""The untouched model is at fault if its error is this many times that of the run whose layers were compared."""
_REPORT_IT = "`qinspect extract` writes that layer as a small model for the device's vendor"
_REMEDIES: dict[CauseKind | None, str] = {
    "truncation": "have the device round to the nearest code, or correct the layer's bias by half a step",
    "saturating-pairs": "quantize the weights to 7 bits, as `qinspect fix --target x86-avx2` does",
    "wrapped-accumulator": "give that layer fewer bits in its weights or its input, or split its sum",
    "float16": "keep that layer in float32 on the device, or scale its input down and its result up",
    "one-scale": "quantize those weights with one scale, or tell the converter to keep one for each channel",
    "dropped-bias": f"try the bias as an addition of its own; {_REPORT_IT}",
    "dropped-zero-point": f"try symmetric ranges around that layer; {_REPORT_IT}",
    "dropped-activation": f"turn off the device's fusing of that activation; {_REPORT_IT}",
    "swapped-layout": f"check the layout that the converter was told of; {_REPORT_IT}",
    "other-parameters": "quantize and dequantize that input with the same parameters",
    "clipped-operand": "give that operand a symmetric range, with a zero point in the middle",
    "skipped-quantizer": "widen that input's range so that it clips nothing, and both will agree",
    None: f"keep that layer off the device; {_REPORT_IT}",
}


def _compared(evidence: Evidence) -> list[tuple[Tensor, DeviceDifference]]:
    """The tensors that were compared with a device's, in the order of computing."""
    if evidence.measurements.device is None:
        return []
    found = [(tensor, each) for tensor in evidence.graph.tensors if (each := evidence.of(tensor).device)]
    return sorted(found, key=lambda pair: pair[1].position)


@rule("device-mismatch", needs_inputs=True)
def device_mismatch(evidence: Evidence) -> Iterator[Hit]:
    """A layer gives other values on the device than the model says, by more than rounding explains.

    Each layer, or each stretch between two dumped tensors, is computed again from the device's own inputs to it. So
    rounding does not add up, and a wrong layer does not taint those after it. The first wrong layer comes first, and
    every other that is named is wrong on its own. A cause is named only if it reproduces the device's values.

    An output is named too if only the untouched model is wrong, since capturing tensors can hide a faulty fusion.

    Example: a converter uses the first channel's weight scale for all channels of one convolution.

    Remedy: it depends on the cause. `qinspect extract` writes the layer as a small model for a bug report.

    Source: `--device` or `--dumps`, on your inputs.
    """
    run = evidence.measurements.device
    wrong = [(tensor, each) for tensor, each in _compared(evidence) if each.verdict == "wrong"]
    for tensor, each in wrong:
        message = _mismatch(each)
        if run and run.doubt and tensor is wrong[0][0]:
            message += f"; {run.doubt}"
        advice = _REMEDIES[each.cause.kind if each.cause else None]
        if each.cause is None and len(each.layers) > 2:
            advice = "dump the tensors inside that stretch too, to find the one layer"
        is_nearer_to_float = each.cause is not None and each.cause.kind == "skipped-quantizer"
        severity: Severity = "warning" if is_nearer_to_float else "error"
        yield Hit(severity, tensor.name, message, advice, each.channels, harm=-each.position, explains=())
    on_cpu = [(tensor, each) for tensor, each in _compared(evidence) if each.verdict == "cpu"]
    for tensor, each in on_cpu:
        advice = "trust the device here, and not the figures from this CPU; a TFLite model can take another --resolver"
        yield Hit("warning", tensor.name, _mismatch(each), advice, harm=-each.position, explains=())
    if run and not wrong and not on_cpu:
        yield from _at_the_outputs(run, [tensor for tensor, each in _compared(evidence) if each.verdict != "exact"])


def _mismatch(found: DeviceDifference) -> str:
    size = f"{percent(found.different)} of its values differ on the device, by up to {counted(found.max_steps, 'step')}"
    layers = "its layer gives"
    if len(found.layers) > 1:
        layers = f"the {len(found.layers)} layers after {listed(found.sources, 2)} give"
    text = f"{size}, from what {layers} on the device's own inputs"
    rounding = "" if found.cause else f", where rounding explains {found.allowed_steps:,}"
    return f"{text}{rounding}: {found.explanation}"


def _at_the_outputs(run: DeviceRun, differing: list[Tensor]) -> Iterator[Hit]:
    tapped = {output.name: output for output in run.tapped_outputs}
    for output in run.outputs:
        grade = judge.grade(output)
        checked = tapped.get(output.name)
        figures = judge.describe(output)
        explained = _HIDDEN_BY_CAPTURING * judge.largest_error([checked or output])
        if grade != "close" and judge.largest_error([output]) > explained:
            message = f"it leaves the CPU's only while no inner tensor is captured: {figures}"
            advice = "capturing undoes the device's fusions, so one of those is at fault; lower its optimization level"
            yield Hit("error", output.name, message, advice, explains=())
        elif grade == "far":
            message = f"each layer is within rounding, but that adds up until it is far from the CPU's: {figures}"
            advice = "the model is too sensitive to rounding; see which quantizers matter with --rank"
            name = output.name
            if len(differing) == 1:
                name = differing[0].name
                message = f"it alone is rounded otherwise, and takes {output.name} far from the CPU's: {figures}"
            yield Hit("warning", name, message, advice, explains=())


@rule("device-rounding", needs_inputs=True)
def device_rounding(evidence: Evidence) -> Iterator[Hit]:
    """A layer is rounded on the device in another backend's way, unlike the layers around it.

    It moves a few values by one step, and does no harm. It tells which kernels the device used for that layer.

    Example: a delegate leaves one convolution to TFLite's reference kernels, which round twice.

    Remedy: none is needed.

    Source: `--device` or `--dumps`, on your inputs.
    """
    for tensor, each in _compared(evidence):
        if each.verdict == "rounding" and each.cause is not None:
            yield Hit("note", tensor.name, _mismatch(each), "none is needed", harm=-each.different, explains=())


@rule("device-fallback", needs_inputs=True)
def device_fallback(evidence: Evidence) -> Iterator[Hit]:
    """The device left some layers to the CPU.

    The results are right, but each trip between the two costs time, and the runtime does not say so by itself.

    Example: Qualcomm's NPU has no kernel for a Mod, so the model is cut in two around it.

    Remedy: replace those operators, or move them out of the model. `--target` gives the reasons for some devices.

    Source: the device's runtime, with `--device`.
    """
    run = evidence.measurements.device
    layers = {layer.name: layer for layer in evidence.graph.layers}
    left = [layers[name] for name in (run.on_cpu if run else None) or ()]
    names = listed([f"{layer.name} ({layer.op})" for layer in left])
    for index, layer in enumerate(left):
        message = f"the device left {counted(len(left), 'layer')} to the CPU: {names}"
        advice = "replace those operators with ones that the device takes, or move them out of the model"
        yield Hit("warning", layer.outputs[0].name, message, advice, harm=-index, explains=())


@rule("device-not-compared", needs_inputs=True)
def device_not_compared(evidence: Evidence) -> Iterator[Hit]:
    """Some samples or outputs were not compared with the device's, so a fault there would go unseen.

    Example: the device's run stopped after 4 of 200 samples, and its dumps end there.

    Remedy: dump every sample and every output, or give only the dumped samples with `--max-samples`.

    Source: `--device` or `--dumps`, on your inputs.
    """
    run = evidence.measurements.device
    if run and run.samples_left_out:
        message = f"the dumps end after {run.samples:,} of {run.samples + run.samples_left_out:,} samples"
        yield Hit("warning", "", message, f"dump every sample, or give --max-samples {run.samples}", explains=())
    for name in run.unseen if run else ():
        yield Hit("warning", name, "it was not compared with the device's", "dump the outputs too", explains=())
