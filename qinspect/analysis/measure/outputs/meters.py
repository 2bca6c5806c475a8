"""The running figures of one compared tensor. A meter streams, pickles and merges."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np

from qinspect.analysis.measure.outputs import columns, rows
from qinspect.analysis.measure.outputs.kinds import STATED, Reading
from qinspect.model.measurements import ON_SIGMOID, OTHER_SHAPE, OutputResult, noise
from qinspect_kernels.formulas import sigmoid, sqnr_db
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics import Distance

_WHOLE = ""
_CENTRED = "the centred logits"
_AT_OBJECTS = "the detected objects"
_FULL_SCALE = "the full scale of a probability"
_SENTINEL = 1e8
"""Values this large stand for "never", as masked logits do. Where both runs agree on them, they are no signal."""
_BETWEEN_POSITIONS = "its variation from position to position"
_MOST_FIELDS = 8
"""Of one detection: a box, an angle, a score, a class and a sample's index."""
_FEWEST_BATCHES = 8
_WIDEST_DB = 150
"""About what float32 resolves."""
_HARMLESS_PROBABILITY = 0.03
"""A sigmoid whose error stays under this is right, however small its values are on these inputs."""


@dataclass(frozen=True)
class Context:
    """What a batch's inputs say about an output's rows."""

    samples: int
    real: Array | None
    """Which positions are no padding, if the output has a row for each."""
    labels: Array | None
    tokens: Array | None
    """The token at each position, if the model takes tokens."""
    detected: Array | None = None
    """Which positions hold an object, if the output has a box for each."""


class OutputMeter:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self._values = ON_SIGMOID if reading.needs_sigmoid else _WHOLE
        """Which of the distances plain values are judged by."""
        self.gap: str | None = None
        """Why some batch could not be compared."""
        self._sums: Any = Counter()
        """A Counter, for its adding of mappings. It holds floats too."""
        self._distances: defaultdict[str, Distance] = defaultdict(Distance)
        self._centred = Distance()
        """For plain values that may be logits."""
        self._columns = columns.ColumnSums()
        self._batches_by_db: Counter[int] = Counter()
        """For plain values, how many batches have each SQNR."""

    @np.errstate(all="ignore")
    def update(self, got: Array, expected: Array, context: Context) -> None:
        form = self.reading.form
        if form == "unordered":
            got, expected = _as_rows(got), _as_rows(expected)
        if (
            got.shape[1:] != expected.shape[1:]
            if form == "unordered"
            else got.squeeze().shape != expected.squeeze().shape
        ):
            self.gap = f"{OTHER_SHAPE} {list(got.shape)}, and the reference's is {list(expected.shape)}"
            return
        self._sums["samples"] += context.samples
        if form == "unordered":
            self._sums["rows"] += len(expected)
            self._compare(_WHOLE, *rows.matched_rows(np.asarray(got, np.float32), np.asarray(expected, np.float32)))
            return
        got = got.reshape(expected.shape)
        if not got.size:
            return
        if form == "indices":
            self._update_indices(got, expected, context)
            return
        got, expected = np.asarray(got, np.float32), np.asarray(expected, np.float32)
        if context.detected is not None:
            self._update_boxes(got, expected, context.detected)
        elif form == "values":
            self._update_values(got, expected, context)
        elif form == "embeddings":
            self._update_embeddings(got, expected, context)
        else:
            self._update_classes(got, expected, context)

    def _compare(self, what: str, got: Array, expected: Array) -> None:
        self._distances[what].update(*_without_sentinels(got, expected))

    def _update_indices(self, got: Array, expected: Array, context: Context) -> None:
        kept = np.ones(got.shape, bool) if context.real is None else context.real
        same = (got == expected)[kept]
        self._sums.update(rows=same.size, agreed=int(same.sum()))
        if context.labels is not None and context.labels.size == got.size:
            self._sums.update(rows.label_sums(got[kept], expected[kept], context.labels.reshape(got.shape)[kept]))

    def _update_values(self, got: Array, expected: Array, context: Context) -> None:
        kept = ... if context.real is None else context.real
        if self.reading.needs_sigmoid:
            self._compare(_WHOLE, got[kept], expected[kept])
            got, expected = sigmoid(got), sigmoid(expected)
        batch = Distance()
        batch.update(*_without_sentinels(got[kept], expected[kept]))
        self._distances[self._values].merge(batch)
        self._batches_by_db[_whole_db(batch.sqnr_db)] += 1
        self._sums["rows"] += expected[kept].size
        if self.reading.kind == "values":
            ours, theirs = _without_sentinels(*(self._columns_last(x, context.real) for x in (got, expected)))
            self._columns.add(columns.variation_sums(ours, theirs))
            if self.reading.may_be_logits and ours.shape[1] > 1:
                self._centred.update(*(x - x.mean(1, keepdims=True) for x in (ours, theirs)))
        for part in self.reading.parts:
            if context.real is None or part.axis > 1:
                index = (*[slice(None)] * part.axis, part.indices)
                self._compare(part.name, got[index][kept], expected[index][kept])

    def _update_boxes(self, got: Array, expected: Array, detected: Array) -> None:
        self._compare(_WHOLE, got, expected)
        ours, theirs = (self._rows(x, detected) for x in (got, expected))
        self._compare(_AT_OBJECTS, ours, theirs)
        self._sums["rows"] += theirs.size
        self._columns.add(columns.variation_sums(ours, theirs))

    def _update_embeddings(self, got: Array, expected: Array, context: Context) -> None:
        ours, theirs = (self._rows(x, context.real) for x in (got, expected))
        self._compare(_WHOLE, ours, theirs)
        cosines, log_gains = rows.embedding_sums(ours, theirs)
        self._sums.update(rows=len(ours), cosine=cosines, log_gain=log_gains)
        if got.ndim == 3 and got.shape[1] > 1:
            kept = True if context.real is None else context.real[..., None]
            pooled, _ = rows.embedding_sums(got.sum(1, where=kept), expected.sum(1, where=kept))
            self._sums.update(pooled_rows=len(got), pooled_cosine=pooled)
            self._columns.add(columns.variation_sums(ours, theirs))

    def _update_classes(self, got: Array, expected: Array, context: Context) -> None:
        if context.real is not None and context.real.shape == got.shape:  # the positions are the classes
            never = 0 if self.reading.form == "probabilities" else -np.inf
            got, expected = (np.where(context.real, x, np.float32(never)) for x in (got, expected))
        positions = np.moveaxis(got, self.reading.axis, -1).shape[:-1]
        real = context.real if context.real is not None and context.real.shape == positions else None
        got, expected = self._rows(got, real), self._rows(expected, real)
        if not len(got):
            return
        plain = _without_sentinels(got, expected)
        self._distances[_WHOLE].update(*plain)
        if self.reading.form == "probabilities":
            least = self.reading.least_probability
            got = np.log(np.maximum(got, np.clip(expected, np.finfo(np.float32).tiny, least)))
            expected = np.log(np.maximum(expected, np.finfo(np.float32).tiny))
        else:
            self._distances[_CENTRED].update(*(x - x.mean(1, keepdims=True) for x in plain))
            got, expected = rows.log_softmax(got), rows.log_softmax(expected)
        self._sums.update(rows.class_sums(got, expected), rows=len(got))
        if got.shape[1] <= columns.MOST_CLASSES:
            self._columns.add(columns.recall_sums(got, expected))
        kept = np.ones(positions, bool) if real is None else real
        labels, tokens = context.labels, context.tokens
        if labels is not None and labels.size == kept.size:
            labels = labels.reshape(positions)[kept]
            self._sums.update(rows.label_sums(got.argmax(1), expected.argmax(1), labels))
            self._sums["unknown_labels"] += int((labels >= got.shape[1]).sum())
        if tokens is not None and tokens.shape == positions and tokens.min() >= 0 and tokens.max() < got.shape[1]:
            successors = np.full(positions, -1)
            successors[:, :-1] = np.where(kept[:, 1:], tokens[:, 1:], -1)
            self._sums.update(rows.next_token_sums(got, expected, tokens[kept], successors[kept]))

    def _columns_last(self, x: Array, real: Array | None) -> Array:
        """Plain values as [rows, columns]. With one value for each sample or position, there is one column."""
        if x.ndim < 2 or (real is not None and (real.shape == x.shape or self.reading.axis == 1)):
            return (x if real is None else x[real]).reshape(-1, 1)
        return self._rows(x, real)

    def _rows(self, x: Array, real: Array | None) -> Array:
        x = np.moveaxis(x, self.reading.axis, -1)
        return (x if real is None else x[real]).reshape(-1, x.shape[-1])

    def merge(self, other: OutputMeter) -> None:
        self.gap = self.gap or other.gap
        self._sums.update(other._sums)
        self._batches_by_db.update(other._batches_by_db)
        self._centred.merge(other._centred)
        self._columns.add(other._columns.sums)
        for what, distance in other._distances.items():
            self._distances[what].merge(distance)

    @np.errstate(all="ignore")
    def result(self, name: str) -> OutputResult | None:
        """The output's figures, or None if nothing was compared."""
        sums, reading = self._sums, self.reading
        count = sums["rows"]
        if self.gap or not (count or self._distances):
            return None
        figures: dict[str, Any] = self._index_figures() if reading.form == "indices" else self._distance_figures()
        if reading.form == "values":
            figures |= self._detail_figures()
        else:
            figures |= self._position_figures() if reading.form == "embeddings" else self._class_figures()
        if self._batches_by_db.total() >= _FEWEST_BATCHES:
            figures["median_sqnr_db"] = float(median_low(self._batches_by_db.elements()))
        if "kl" in sums:
            figures |= {"kl": sums["kl"] / count, "near_ties": sums["near_ties"] / count}
        if "agreed" in sums:
            figures["top1_agreement"] = sums["agreed"] / count
        if sums["labelled"] and not sums["unknown_labels"]:
            figures["accuracy"] = sums["right"] / sums["labelled"]
            figures["reference_accuracy"] = sums["expected_right"] / sums["labelled"]
        # Only a causal model predicts the next token better than chance, and better than the token it is given.
        if sums["predictions"] and sums["expected_next"] > max(sums["expected_same"], sums["chance"]):
            figures["perplexity"] = float(np.exp(-sums["next"] / sums["predictions"]))
            figures["reference_perplexity"] = math.exp(-sums["expected_next"] / sums["predictions"])
        if "cosine" in sums and count:
            figures |= {"row_cosine": sums["cosine"] / count, "gain": float(np.exp(sums["log_gain"] / count))}
        if sums["pooled_rows"]:
            figures["pooled_cosine"] = sums["pooled_cosine"] / sums["pooled_rows"]
        return OutputResult(
            name=name, kind=reading.kind, basis=reading.basis, samples=sums["samples"], rows=count, **figures
        )

    def _detail_figures(self) -> dict[str, Any]:
        """The lowest SQNR of plain values once an offset, or the size of other columns, is taken away."""
        found = [(self._centred.sqnr_db, "the values less each row's mean")] if self._centred.count else []
        is_harmless = self.reading.is_probability and self._distances[self._values].max_error < _HARMLESS_PROBABILITY
        if self._columns.sums is not None and not is_harmless:
            separately = not (self.reading.is_probability or self.reading.parts or self.reading.objects)
            found += filter(None, [columns.variation_sqnr_db(self._columns.sums, separately=separately)])
        if not found:
            return {}
        sqnr, detail = max(found, key=lambda pair: noise(pair[0]))
        return {"detail_sqnr_db": sqnr, "detail": detail}

    def _position_figures(self) -> dict[str, Any]:
        """The SQNR of embeddings against how they vary between positions, since a shared offset flatters cosines."""
        sums = self._columns.sums
        found = None if sums is None else columns.variation_sqnr_db(sums, separately=False)
        return {} if found is None else {"detail_sqnr_db": found[0], "detail": _BETWEEN_POSITIONS}

    def _class_figures(self) -> dict[str, Any]:
        weakest = None if self._columns.sums is None else columns.weakest_class(self._columns.sums)
        return {} if weakest is None else {"weakest_class": weakest[0], "weakest_class_recall": weakest[1]}

    def _index_figures(self) -> dict[str, Any]:
        count, agreed = self._sums["rows"], self._sums["agreed"]
        db = float(sqnr_db(count, 2 * (count - agreed)))
        return {"sqnr_db": db, "cosine": agreed / count, "max_error": float(agreed < count), "labels": True}

    def _distance_figures(self) -> dict[str, Any]:
        reading, whole = self.reading, self._distances[_WHOLE]
        figures = {"sqnr_db": whole.sqnr_db, "cosine": whole.cosine, "max_error": whole.max_error}
        probabilities = {part.name for part in reading.parts if part.is_probability}
        probabilities |= {self._values} if reading.is_probability else set()
        judged = {what: _judged_db(distance, what in probabilities) for what, distance in self._distances.items()}
        is_stated_as_logits = _CENTRED in judged and reading.basis == STATED  # then a common offset does no harm
        if reading.needs_sigmoid or reading.objects or is_stated_as_logits:
            del judged[_WHOLE]
        what = max(judged, key=lambda what: noise(judged[what]))
        if what == _WHOLE and not judged[what] > whole.sqnr_db:
            return figures
        on = what if what in (_CENTRED, ON_SIGMOID, _AT_OBJECTS) else f"its part {what}"
        return figures | {"judged_sqnr_db": judged[what], "judged_on": on if what != _WHOLE else _FULL_SCALE}


def _whole_db(sqnr_db: float) -> int:
    """The SQNR rounded down to a whole number within the bounds. NaN is the lowest."""
    return math.floor(min(sqnr_db, _WIDEST_DB)) if sqnr_db > -_WIDEST_DB else -_WIDEST_DB


def _judged_db(distance: Distance, is_probability: bool) -> float:
    """Probabilities that are all small are held against their full scale, since they may be nothing but noise."""
    if is_probability and 0 < distance.max_error < _HARMLESS_PROBABILITY:
        return max(distance.sqnr_db, -20 * math.log10(distance.max_error))
    return distance.sqnr_db


def _as_rows(x: Array) -> Array:
    """Detections have their fields on the last axis. Scores or classes alone, as [samples, detections], have one field.

    Among many single values each finds a near one, whatever the model does, so longer rows are never taken apart.
    """
    has_fields = x.ndim > 1 and x.shape[-1] > 0 and (x.ndim > 2 or x.shape[-1] <= _MOST_FIELDS)
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if has_fields else x.reshape(-1, 1)


def _without_sentinels(got: Array, expected: Array) -> tuple[Array, Array]:
    """Both arrays, with zeros where both hold about the same huge or infinite value."""
    if not expected.size or max(-expected.min(), expected.max()) < _SENTINEL:
        return got, expected
    huge = np.abs(expected) >= _SENTINEL
    if huge.all():  # the output is simply large
        return got, expected
    agreed = huge & np.isclose(got, expected, rtol=0.1)
    return np.where(agreed, 0, got), np.where(agreed, 0, expected)
