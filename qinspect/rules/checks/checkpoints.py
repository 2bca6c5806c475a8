"""Faults of LLM checkpoints, whose config and tensors are written apart and can disagree."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import isclose, isfinite, prod

from qinspect.model.packed import Packed, Undecodable
from qinspect.model.place import fused_layer
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Subject
from qinspect.wording import counted, number


def _weights(model: Subject) -> Iterator[tuple[str, Packed]]:
    for name, tensor in model.graph.quantized.items():
        if isinstance(tensor.quantizer, Packed):
            yield name, tensor.quantizer


@rule("scale-missing", unless=("non-finite-range",))
def scale_missing(model: Subject) -> Iterator[Hit]:
    """A checkpoint's config and tensors disagree: a scale is missing, or is not the one that the config describes.

    A server builds each layer from the config and then fills it by name. It either refuses such a checkpoint, or
    leaves the scale uninitialised and generates garbage. Typical cases are an expert that no calibration sample
    reached, a float layer that is not in the ignore list, and a wrong group size or bit width in the config.

    Remedy: quantize again so that every expert is calibrated, or mend the config to say what the files hold.
    """
    remedy = "quantize again with every expert calibrated, or mend the config and its ignore list"
    for name, tensor in model.graph.quantized.items():
        packed = tensor.quantizer
        if isinstance(packed, Undecodable) and not packed.is_cache_scale:
            yield Hit("error", name, packed.cause, remedy, harm=1)
        elif isinstance(packed, Packed):
            cause = packed.disagreement or _describe_unset_scales(packed, tensor.static_shape or ())
            if cause:
                yield Hit("error", name, cause, remedy, harm=0)


def _describe_unset_scales(packed: Packed, shape: tuple[int, ...]) -> str | None:
    """A sentence that says so if a weight, or one of its experts, has codes but only zeros for scales."""
    if packed.zero_scales_are_normal or packed.codes is None:
        return None
    height = shape[-2]
    first_rows = (packed.scales(slice(0, prod(shape[:-1]), height)) != 0).any(axis=1).tolist()
    for expert in [expert for expert, is_set in enumerate(first_rows) if not is_set]:
        rows = slice(expert * height, (expert + 1) * height)
        if not packed.scales(rows).any() and (codes := packed.codes(rows)).min() != codes.max():
            whose = f" of expert {expert}" if len(shape) > 2 else ""
            return f"every scale{whose} is 0 but the codes are not, so the weight is lost"
    return None


@rule("gptq-zero-offset")
def gptq_zero_offset(model: Subject) -> Iterator[Hit]:
    """A symmetric GPTQ checkpoint's zero points contradict the format that its config declares.

    Format `gptq` stores each zero point less one, so symmetric 4-bit weights store 7. Format `gptq_v2` stores the 8
    itself. Under the wrong label, every weight moves by a whole step in the same direction.

    Remedy: correct `checkpoint_format` in the config. The tensors need no change.
    """
    for name, packed in _weights(model):
        if shift := packed.zero_point_shift:
            middle = packed.levels // 2
            message = (
                f"under the declared format its symmetric zero points read as {middle + shift}, not {middle}, "
                f"so every weight is {counted(abs(shift), 'step')} too {'low' if shift > 0 else 'high'}"
            )
            actual = {1: "gptq_v2", -1: "gptq"}.get(shift)
            remedy = (
                f'set checkpoint_format to "{actual}" in the config' if actual else "check sym and bits in the config"
            )
            yield Hit("error", name, message, remedy)


@rule("fused-scale-mismatch", unless=("non-finite-range",))
def fused_scale_mismatch(model: Subject) -> Iterator[Hit]:
    """Projections that servers fuse, such as q, k and v, have different global scales.

    A server runs q, k and v as one matrix, and gate and up as another, with one global scale for each. Where NVFP4
    projections have their own, all but one of them come out too large or too small by the ratio of the scales.

    Remedy: quantize again with the global scale shared among the fused projections.
    """
    groups: dict[object, dict[str, float]] = defaultdict(dict)
    for name, packed in _weights(model):
        if packed.global_scale and isfinite(packed.global_scale) and (fused := fused_layer(name.rpartition(".")[0])):
            groups[fused][name] = packed.global_scale
    for scales in groups.values():
        low, high = min(scales.values()), max(scales.values())
        if not isclose(low, high, rel_tol=1e-3):
            listed = ", ".join(f"{name.split('.')[-2]} {number(scale)}" for name, scale in scales.items())
            message = f"servers fuse these projections under one global scale, but theirs differ: {listed}"
            for name in scales:
                yield Hit("warning", name, message, "share one global scale among them", harm=abs(high / low))


@rule("fused-precision-mismatch")
def fused_precision_mismatch(model: Subject) -> Iterator[Hit]:
    """Projections that servers fuse, such as q, k and v, are stored in different precisions.

    vLLM runs q, k and v as one matrix, and gate and up as another, and refuses a checkpoint in which their schemes
    differ. Transformers runs each alone, and loads it. GGUF and MLX checkpoints may mix precisions freely.

    Example: `v_proj` is in the ignore list, while `q_proj` and `k_proj` are int8.

    Remedy: quantize again, with one scheme for all of the fused projections, or with all of them skipped.

    Source: vLLM's errors "Found a different quantization schemes" and "Detected some but not all shards".
    """
    if not model.graph.metadata.fuses_projections:
        return
    groups: dict[object, dict[str, str]] = defaultdict(dict)
    for tensor in model.graph.tensors:
        if fused := fused_layer(tensor.name.rpartition(".")[0]):
            if isinstance(tensor.quantizer, Packed):
                groups[fused][tensor.name] = f"{tensor.quantizer.type_name} by {tensor.quantizer.granularity}"
            elif tensor.quantizer is None and tensor.name.endswith(".weight"):
                groups[fused][tensor.name] = "float"
    for precisions in groups.values():
        counts = Counter(precisions.values())
        if len(counts) > 1:
            listed = ", ".join(f"{name.split('.')[-2]} is {precision}" for name, precision in precisions.items())
            message = f"servers fuse these projections, and refuse different precisions: {listed}"
            for name, precision in precisions.items():
                yield Hit("warning", name, message, "give them one scheme, or skip them all", harm=-counts[precision])
