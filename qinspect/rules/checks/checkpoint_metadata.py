"""Faults in what a language model's checkpoint says about itself."""

from collections.abc import Iterator
from math import isclose

from qinspect.model.findings import Severity
from qinspect.model.metadata import Conflict, Setting
from qinspect.model.packed import Undecodable
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Evidence, Subject

_REMEDIES = {
    "vocabulary": "convert again, with the tokenizer and config that belong to these weights",
    "missing": "download or convert the checkpoint again",
    "blocks": "correct the number of blocks, or download or convert the checkpoint again",
    "shape": "convert again, with the config that belongs to these weights",
    "setting": "correct the setting, or convert again",
}
_HARMLESS_EPSILON_RATIO = 10.1
"""Converters' defaults are 1e-5 and 1e-6, and a model still works with one for the other."""


def _severity(conflict: Conflict) -> Severity:
    return "error" if conflict.is_certain else "warning"


@rule("metadata-conflict")
def metadata_conflict(model: Subject) -> Iterator[Hit]:
    """A checkpoint's metadata contradicts its tensors: the vocabulary, the blocks, or the sizes of heads and layers.

    A runtime builds the model from the metadata, and then fills it by name. llama.cpp refuses a file in which a tensor
    is absent, left over or of another shape. Transformers fills an absent one with random numbers. For an architecture
    that qinspect does not know, a weight that one block alone lacks is a warning.

    Example: six tokens were added to the tokenizer after training, so it has 294 and the embedding has 288 rows.

    Remedy: convert again, with the config and tokenizer that belong to the weights.

    Source: the model loaders of llama.cpp and Transformers.
    """
    conflicts = [conflict for conflict in model.graph.metadata.conflicts if conflict.kind in _REMEDIES]
    certain = {conflict.tensor for conflict in conflicts if conflict.is_certain and conflict.tensor}
    for conflict in conflicts:
        if conflict.is_certain or conflict.tensor not in certain:
            yield Hit(_severity(conflict), conflict.tensor, conflict.message, _REMEDIES[conflict.kind])


@rule("metadata-mismatch", needs_inputs=True)
def metadata_mismatch(evidence: Evidence) -> Iterator[Hit]:
    """A checkpoint's settings differ from its reference's: RoPE, the norm's epsilon, heads, blocks or special tokens.

    Such a model loads, and its weights match, but it computes something else. What publishers change on purpose is
    only a warning: the context's length, added YaRN scaling, the tokenizer, and the token that ends a text. This rule
    needs `--reference`, and no inputs.

    Example: a converter misses `rope_theta`, and writes the default of 10,000 for 100,000.

    Remedy: convert again, or set the reference's value, in config.json or with `gguf-set-metadata`.

    Source: llama.cpp's converter, for what a config's keys become in GGUF.
    """
    reference = evidence.measurements.reference_metadata
    told: tuple[str, ...] = ()
    for name, own in evidence.graph.metadata.settings.items():
        theirs = reference.settings.get(name) if reference else None
        if theirs is None or _agree(own, theirs) or f"{own.key}.".startswith(told):
            continue
        told += (f"{own.key}.",)
        is_slight = name == "norm epsilon" and _are_within(own, theirs, _HARMLESS_EPSILON_RATIO)
        severity: Severity = "error" if own.is_decisive and theirs.is_decisive and not is_slight else "warning"
        source = "the reference's" if own.key == theirs.key else f"the reference's {theirs.key}"
        message = f"{own.key} is {_text(own)}, but {source} is {_text(theirs)}"
        yield Hit(severity, "", message, f"convert again, or take the reference's {theirs.key}", explains=())


def _agree(own: Setting, theirs: Setting) -> bool:
    if isinstance(own.value, tuple) and isinstance(theirs.value, tuple):
        return not set(own.value).isdisjoint(theirs.value)
    if isinstance(own.value, int | float) and isinstance(theirs.value, int | float):
        return isclose(own.value, theirs.value, rel_tol=1e-6)  # GGUF holds float32
    return own.value == theirs.value


def _are_within(own: Setting, theirs: Setting, ratio: float) -> bool:
    if not isinstance(own.value, float) or not isinstance(theirs.value, float):
        return False
    return own.value <= ratio * theirs.value and theirs.value <= ratio * own.value


def _text(setting: Setting) -> str:
    if isinstance(setting.value, tuple):
        return " or ".join(map(str, setting.value))
    return f"{setting.value:.7g}" if isinstance(setting.value, float) else str(setting.value)


@rule("cache-scale-invalid")
def cache_scale_invalid(model: Subject) -> Iterator[Hit]:
    """A scale of the KV cache is zero, NaN or absurd, or was never calibrated.

    A server divides each key and value by its scale before it caches them. With such a scale it refuses to start, or
    generates garbage. Scales that are absent, or all 1, are a warning: the cache works unscaled, but less exactly.

    Example: a layer reads the cache without updating it, so its observer never runs and `k_scale` is saved as 0.

    Remedy: calibrate again, or remove `kv_cache_scheme` and the scales, so that the cache stays float.

    Source: vLLM's and SGLang's loading of `k_scale` and `v_scale`.
    """
    remedy = "calibrate the KV cache again, or remove kv_cache_scheme and its scales"
    for name, tensor in model.graph.quantized.items():
        if isinstance(tensor.quantizer, Undecodable) and tensor.quantizer.is_cache_scale:
            yield Hit("error", name, tensor.quantizer.cause, remedy)
    for conflict in model.graph.metadata.conflicts:
        if conflict.kind == "cache":
            yield Hit(_severity(conflict), conflict.tensor, conflict.message, remedy)
