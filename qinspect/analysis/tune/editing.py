"""Completes edits with what must change along with them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from qinspect import formats
from qinspect.analysis.study.clamps import keeps_within, rectifier
from qinspect.analysis.study.study import Study
from qinspect.errors import FileError
from qinspect.model.edits import Edit
from qinspect.model.encoded import EncodedGraph, parameters_file
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.kept_weight import KeptWeight
from qinspect.model.quantizers import Affine, Fixed, Limits
from qinspect.model.walks import feeds_clamp, rereadings
from qinspect_kernels.number_types import Array

_BIAS_HEADROOM = 0.5
"""A bias may take this share of its type, which leaves the rest to the products."""
_SCALE_TOLERANCE = 5e-4


class Editor:
    """Makes edits for one model, from its reference's values where it has them."""

    def __init__(
        self,
        study: Study,
        clips: Mapping[str, Limits] | None = None,
        has_true_twin: Callable[[str], bool] = lambda name: True,
    ) -> None:
        """`clips` are bounds that edits must keep, and `has_true_twin` says whose twin may be used. Both go by name."""
        self.study = study
        self.graph = study.graph
        self.reference = study.reference
        self.pairs = study.pairs
        self.clips = clips or {}
        self._has_true_twin = has_true_twin

    def of_copy(self, study: Study) -> Editor:
        """The editor of an edited copy, which keeps what this one keeps."""
        return Editor(study, self.clips, self._has_true_twin)

    def original(self, tensor: Tensor) -> Array | None:
        """A constant's values before rounding, if the reference has them."""
        usable = (tensor in self.pairs or isinstance(tensor, KeptWeight)) and self._has_true_twin(tensor.name)
        return self.study.original_values(tensor) if usable else None

    def best_values(self, tensor: Tensor) -> Array:
        """The original values or, failing that, the nearest to them that the file has."""
        original = self.original(tensor)
        if original is not None:
            return original
        stores_reals = not tensor.holds_codes and not tensor.rescales
        return tensor.load() if tensor.load and stores_reals else tensor.reals()

    def unrounded(self, tensor: Tensor) -> Array | None:
        """A constant's values to fit a new range to, if they are finite and better than its codes."""
        values = self.original(tensor) if tensor.holds_codes else self.best_values(tensor)
        return values if values is not None and np.isfinite(values).all() else None

    def clamp(self, tensor: Tensor) -> Limits | None:
        """The ReLU that exists only as this tensor's range."""
        if tensor.is_constant or tensor.name in self.clips:
            return self.clips.get(tensor.name)
        if feeds_clamp(self.graph, tensor):
            return None
        return rectifier(self.graph, tensor, self.reference, self.pairs.get(tensor))

    def edit(self, tensor: Tensor, quantizer: Fixed | None) -> Edit:
        """Give the tensor this quantizer, in its own scheme, or leave it in float."""
        if isinstance(quantizer, Affine) and isinstance(tensor.quantizer, Fixed):
            quantizer = tensor.quantizer.restated(quantizer, len(tensor.shape or ()))
        if tensor.is_constant:
            return Edit(tensor.name, quantizer, self.best_values(tensor))
        clamp = self.clamp(tensor)
        if clamp is not None and quantizer is not None and keeps_within(quantizer.grid(tensor.shape), clamp):
            clamp = None
        return Edit(tensor.name, quantizer, clamp=clamp)

    def with_biases(self, edits: Iterable[Edit], also: Iterable[str] = ()) -> list[Edit]:
        """The edits, and those that keep each bias's scale at input scale x weight scale, as integer kernels assume.

        `also` names biases to requantize even if neither scale changes.
        """
        planned, stale = {edit.tensor: edit for edit in edits}, set(also)
        rewritten = {read: written for written, read in rereadings(self.graph) if written.name in planned}
        for layer in self.graph.layers:
            x, weights, bias = (t and rewritten.get(t, t) for t in map(layer.input, range(3)))
            if layer.weight_layout is None or not (x and weights and bias and bias.is_constant):
                continue
            touched = bias.name in stale or any(t.quantizer and t.name in planned for t in (x, weights))
            if touched and isinstance(bias.quantizer, Affine) and bias.quantizer.dtype.bits >= 32:
                planned |= {edit.tensor: edit for edit in self._bias_edits(layer, x, weights, bias, planned)}
        return list(planned.values())

    def _bias_edits(
        self, layer: Layer, x: Tensor, weights: Tensor, bias: Tensor, planned: Mapping[str, Edit]
    ) -> list[Edit]:
        inputs, filters, old = (
            planned[t.name].quantizer if t.quantizer and t.name in planned else t.quantizer for t in (x, weights, bias)
        )
        if not (isinstance(inputs, Affine) and isinstance(filters, Affine) and isinstance(old, Affine)):
            return []
        if inputs.scale.size != 1 or filters.granularity == "block":
            return []
        reals = planned[bias.name].reals if bias.name in planned else None
        reals = self.best_values(bias) if reals is None else reals
        input_scale, weight_scale = inputs.scale.astype(np.float32).item(), filters.scale.astype(np.float32).ravel()
        if not (np.isfinite(reals).all() and np.isfinite(weight_scale).all() and 0 < abs(input_scale) < np.inf):
            return []
        in_float = [Edit(bias.name, None, reals)]
        if len(self.graph.consumers(bias)) > 1 and not layer.integer:
            return in_float  # no one scale suits two layers
        edits = []
        least = np.abs(reals).ravel() / (_BIAS_HEADROOM * old.dtype.qmax * abs(input_scale))
        least = least if weight_scale.size == least.size else least.max(keepdims=True)
        if (np.abs(weight_scale) < least / 1.01).any():
            if inputs.dtype.bits > 8 and not layer.integer:
                return in_float  # under a 16-bit input, the weights would pay too much
            weight_scale = np.where(np.abs(weight_scale) < least, least, weight_scale).astype(np.float32)
            values = planned[weights.name].reals if weights.name in planned else None
            enlarged = replace(filters, scale=weight_scale.reshape(filters.scale.shape))
            edits.append(Edit(weights.name, enlarged, self.best_values(weights) if values is None else values))
        scale = np.float32(input_scale) * weight_scale
        if not np.allclose(scale.astype(old.scale.dtype), scale, rtol=_SCALE_TOLERANCE, atol=0) and not layer.integer:
            return in_float  # the product is too small for float16
        shape, axis = ((), None) if scale.size == 1 else (scale.shape, reals.ndim - 1)
        return [
            *edits,
            Edit(bias.name, Affine(old.dtype, scale.reshape(shape), np.zeros(shape, np.int32), axis), reals),
        ]


def check_copy_name(graph: Graph, path: Path) -> None:
    """Raise FileError if the name is that of another format. Encodings may have any suffix, such as .json or .bin."""
    claimed = formats.format_of(path)
    suffix = parameters_file(graph).suffix
    is_free = claimed in (None, "encodings", "layers") or path.suffix == suffix
    suits_encodings = isinstance(graph, EncodedGraph) and is_free
    if (claimed != graph.format and not suits_encodings) or path.is_dir():
        raise FileError(path, f"the copy has the model's format, so its name must end in {suffix}")
