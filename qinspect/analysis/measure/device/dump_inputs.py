"""Checks that the dumps were made from the user's inputs, and tells other inputs from a faulty first layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from qinspect.analysis.measure.device.dump_settling import is_clearly_nearer, nearest_dumped
from qinspect.analysis.measure.device.dump_source import AGREES, Source, distance, spaced
from qinspect.analysis.measure.device.reordering import other_layouts
from qinspect.analysis.study.study import Study
from qinspect.engines.base import ONE_THREAD, CutSession
from qinspect.errors import FileError
from qinspect.inputs import Batch
from qinspect.inputs.images import image_layout
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.walks import CASTS_AND_CLAMPS, MOVES_AND_CASTS, walk_back
from qinspect_kernels.number_types import Array
from qinspect_kernels.quantizers import quantize

_SAME = 0.02
"""The largest `distance` that rounding gives within one layer."""
_FEW_VALUES = 6
_MANY_VALUES = 200
_MOST_ENTRIES = 8
_SEARCHED_BATCHES = 256
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
"""The statistics with which torchvision's models normalize each colour."""
_RESCALINGS: Mapping[str, Callable[[Array], Array]] = {
    "multiplied by 255": lambda x: x * 255,
    "divided by 255": lambda x: x / 255,
    "moved from [0, 1] to [-1, 1]": lambda x: 2 * x - 1,
    "moved from [-1, 1] to [0, 1]": lambda x: (x + 1) / 2,
    "moved from [0, 255] to [-1, 1]": lambda x: x / 127.5 - 1,
    "moved from [-1, 1] to [0, 255]": lambda x: (x + 1) * 127.5,
}
_RECOLOURINGS: Mapping[str, Callable[[Array], Array]] = {
    "in the other order of colours (RGB or BGR)": lambda x: x[..., ::-1],
    "normalized with ImageNet's mean and deviation": lambda x: (x - _IMAGENET_MEAN) / _IMAGENET_STD,
    "not normalized with ImageNet's mean and deviation": lambda x: x * _IMAGENET_STD + _IMAGENET_MEAN,
    "left as pixels from 0 to 255": lambda x: 255 * (x * _IMAGENET_STD + _IMAGENET_MEAN),
    "normalized, but in the other order of colours (RGB or BGR)": lambda x: (
        ((x * _IMAGENET_STD + _IMAGENET_MEAN)[..., ::-1] - _IMAGENET_MEAN) / _IMAGENET_STD
    ),
}
"""These take an image with its colours last."""
_FEWEST_POSITIONS = 32
_LIKE_MEANS = 0.5
"""The least correlation of the channels' means for two samples. Noise has none."""
_UNRELATED = 0.6
"""The least `_unrelatedness` of another sample's values. A fault that acts on each value gives under 0.3."""


class InputCheck:
    """Compares the dumps that are nearest to the inputs with the CPU's, for each batch."""

    doubt: str | None = None

    def __init__(self, study: Study, path: Path, sources: Sequence[Source], inputs: Mapping[Source, Tensor]) -> None:
        """`inputs` has the sources that are dumps of the model's inputs."""
        self._study = study
        self._path = path
        self._inputs = inputs
        undumped = set(study.graph.inputs).difference(inputs.values())
        dumped = {source.tensor for source in sources if source.varies}
        nearest = nearest_dumped(study.graph, dumped)
        entries = [s for s in sources if s.varies and (ends := nearest.get(s.tensor)) and ends <= undumped]
        self._witnesses = [*inputs, *entries[:_MOST_ENTRIES]]

    def check(
        self, batch: Batch, values: Values, sample: int, every_batch: Callable[[Source], Iterator[Array]]
    ) -> None:
        """Raises FileError if these dumped values, which begin with this sample, are of other inputs.

        `every_batch` reads a source from the dumps' start.
        """
        if not self._witnesses:
            return
        expected = self._expected(batch.arrays)
        apart = {source: _apart(source, values[source.tensor.key], expected) for source in self._witnesses}
        differing = [source for source, each in apart.items() if each > self._tolerance(source)]
        if not differing:
            self._doubt_any([source for source, each in apart.items() if each > _SAME])
            return
        source = max(differing, key=lambda each: (each in self._inputs, apart[each]))
        dumped = values[source.tensor.key]
        for number, other in enumerate(islice(every_batch(source), sample // batch.samples + _SEARCHED_BATCHES)):
            if self._explains(source, other, expected, apart[source]):
                raise FileError(
                    self._path,
                    f"the samples are in another order: sample {sample} of --inputs is sample {number * batch.samples} "
                    "of the dumps, counting from 0. Files and folders are taken in the order of their numbers",
                )
        self._refuse_other_preprocessing(source, dumped, batch, apart[source])
        differs = f"for sample {sample}, {source.name!r} is not what "
        if source in self._inputs:
            raise FileError(self._path, f"the dumps are of other inputs, or other preprocessing: {differs}--inputs has")
        computed = expected[source.tensor.key]
        if self._is_one_layer(source) and _is_another_sample(self._study.graph, source.tensor, dumped, computed):
            raise FileError(
                self._path,
                f"the dumps are of other inputs: {differs}the model computes from --inputs, but looks like its "
                "values for another sample. If the inputs are the same, dump them too",
            )
        self._doubt_any([source])
        self._witnesses = list(self._inputs)  # the others would differ for every batch, and have told what they can

    def _doubt_any(self, differing: Sequence[Source]) -> None:
        if differing:
            self.doubt = (
                f"nothing before {differing[0].tensor.name!r} was dumped, so other inputs or other preprocessing "
                "would make it differ too; dump the model's inputs as well to rule that out"
            )

    @cached_property
    def _session(self) -> CutSession | None:
        keys = [each.tensor.key for each in self._witnesses if each.tensor not in self._study.graph.inputs]
        return self._study.engine.open_cut((), keys, ONE_THREAD) if keys else None

    def _expected(self, feed: Values) -> Values:
        return feed if self._session is None else {**feed, **self._session.run(feed)}

    def _is_one_layer(self, source: Source) -> bool:
        """Whether at most one layer lies between the inputs and the source, apart from casts and activations."""
        graph = self._study.graph
        *_, result = walk_back(graph, source.tensor, CASTS_AND_CLAMPS)
        layer = graph.producer(result)
        inputs = filter(None, layer.inputs if layer else ())
        operands = [[*walk_back(graph, tensor, MOVES_AND_CASTS)][-1] for tensor in inputs]
        return all(tensor.is_constant or graph.producer(tensor) is None for tensor in operands)

    def _tolerance(self, source: Source) -> float:
        if source in self._inputs and source.tensor.quantizer is None and source.dtype.kind != "f":
            return 0.0
        return _SAME if self._is_one_layer(source) else AGREES / 2

    def _explains(self, source: Source, dumped: Array, expected: Values, apart: float) -> bool:
        """Whether these values agree, far better than those that were `apart`, and by more than chance.

        Few values, or mostly saturated ones, can agree by chance. Those must agree to within one rounding.
        """
        now = _apart(source, dumped, expected)
        unsaturated = np.count_nonzero((dumped > dumped.min()) & (dumped < dumped.max()))
        if source not in self._inputs and unsaturated < _MANY_VALUES:
            return bool(now == 0 and unsaturated >= _FEW_VALUES)
        return now <= self._tolerance(source) and is_clearly_nearer(4 * now, apart)

    def _refuse_other_preprocessing(self, source: Source, dumped: Array, batch: Batch, apart: float) -> None:
        for tensor in self._study.graph.inputs:
            for change, changed in _changed_inputs(tensor, batch):
                if self._explains(source, dumped, self._expected({**batch.arrays, tensor.key: changed}), apart):
                    raise FileError(
                        self._path,
                        f"the dumps are of other preprocessing: {source.name!r} is what the model computes if input "
                        f"{tensor.name!r} is {change}",
                    )


def _apart(source: Source, dumped: Array, expected: Values) -> float:
    """The `distance` of the dumped values from the expected ones of the source's tensor."""
    if np.array_equal(dumped, expected[source.tensor.key]):
        return 0.0
    return distance(spaced(dumped), spaced(expected[source.tensor.key]), source.tensor)


def _changed_inputs(tensor: Tensor, batch: Batch) -> Iterator[tuple[str, Array]]:
    """The input as it is fed after each usual slip in preprocessing."""
    reals = batch.reals[tensor.key]
    fed = batch.arrays[tensor.key]
    if reals.dtype.kind != "f":
        return
    changes = [(name, change(reals)) for name, change in _RESCALINGS.items()]
    if (image := image_layout(tensor)) is not None and "C" in image.axes and image.channels == 3:
        axis = image.axes.index("C")
        colours_last = np.moveaxis(reals, axis, -1)
        changes += [(name, np.moveaxis(change(colours_last), -1, axis)) for name, change in _RECOLOURINGS.items()]
        swapped = np.moveaxis(reals, -1, -3) if image.axes.endswith("C") else colours_last
        changes.append(("given in the other layout (channels first or last)", swapped.reshape(reals.shape)))
    for name, changed in changes:
        stored = quantize(changed, tensor.grid, threads=1) if tensor.holds_codes and tensor.grid else changed
        yield name, np.ascontiguousarray(stored, fed.dtype)


@np.errstate(all="ignore")
def _is_another_sample(graph: Graph, tensor: Tensor, dumped: Array, expected: Array) -> bool:
    """Whether the dump is like a layer's result for other data: alike in its statistics, but unrelated value by value.

    A wrong bias, scale, zero point or activation, and an overflow, leave each channel's values a function of the
    expected ones. Another layout holds the same values. Sums that wrap many times over have a much smaller spread.
    """
    *_, result = walk_back(graph, tensor, CASTS_AND_CLAMPS)
    layer = graph.producer(result)
    x, y = (
        (np.moveaxis(each, layer.channel_axis, 0) if layer and each.ndim > 1 else each[None]).astype(np.float64)
        for each in (dumped, expected)
    )
    x = x.reshape(len(x), -1)
    y = y.reshape(len(y), -1)
    if x.shape[1] < _FEWEST_POSITIONS or not (np.isfinite(x).all() and np.isfinite(y).all()):
        return False
    if any(distance(spaced(each), spaced(expected), tensor) <= AGREES for _, each in other_layouts(dumped)):
        return False
    has_like_spread = 1 / 3 < x.std(axis=1).mean() / y.std(axis=1).mean() < 3
    has_like_means = len(x) < _FEW_VALUES or np.corrcoef(x.mean(axis=1), y.mean(axis=1))[0, 1] > _LIKE_MEANS
    return bool(has_like_spread and has_like_means and _unrelatedness(x, y) > _UNRELATED)


def _unrelatedness(x: Array, y: Array) -> float:
    """0 if each row of x is a function of that row of y, and 1 if it is independent of it.

    It is how much x changes between positions that are neighbours in y's order, against any two positions. Those at
    either end of y's range do not count, since clipping has merged different values there.
    """
    shuffled = np.random.default_rng(0).permutation(x.shape[1])[:4096]
    x = x[:, shuffled]
    y = y[:, shuffled]
    near = anywhere = 0.0
    for row, expected in zip(x, y, strict=True):
        inside = (expected > expected.min()) & (expected < expected.max())
        near += np.abs(np.diff(row[inside][np.argsort(expected[inside], kind="stable")])).sum()
        anywhere += np.abs(np.diff(row[inside])).sum()
    return near / anywhere if anywhere else 0.0
