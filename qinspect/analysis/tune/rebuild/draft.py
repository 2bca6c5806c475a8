"""Quantizes each layer once, and puts recipes together with any of the layers left in float."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from qinspect.analysis.tune.rebuild.calibrating import Calibration
from qinspect.analysis.tune.rebuild.convolutions import Convolutions
from qinspect.analysis.tune.rebuild.dense import QuantizedSite, quantize_dense, quantize_weights
from qinspect.analysis.tune.rebuild.lstms import Lstm, quantize_lstm
from qinspect.analysis.tune.rebuild.mixed import MixedConvolutions
from qinspect.analysis.tune.rebuild.rounding import round_nearest
from qinspect.analysis.tune.rebuild.sites import Site, find_recurrent_weights, find_tables, sharing
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.recipe import Codes, NewProduct, NewTable, Recipe
from qinspect.model.walks import PRODUCTS
from qinspect_kernels.number_types import Array

_SLIGHT_WORK = 0.003
"""Layers that together do under this share of the multiply-adds gain no time that is worth their noise."""
_SLIGHT_CONVOLUTIONS = 0.03
"""The same for all of a model's convolutions, whose results must be rounded too. It also bounds their weights."""
_STEM_WORK = 0.1
"""Convolutions with less of the work, as before a transformer, run in float. On Whisper's encoder they do 8% of it,
and their fixed ranges would cause three quarters of the loss."""
_FEW_ROWS = 1 / 16
"""Of the rows that an average weight multiplies. Layers with fewer do at most this share of the work together."""
_ADDED_BYTES = 3000
"""About what a layer's new nodes and their names take."""

Part = Site | Lstm
"""A layer that a recipe has either in integers or in float."""


class RecipeDraft:
    """Every layer in integers, from which recipes are made that aim at a file of `most_bytes`."""

    def __init__(
        self,
        graph: Graph,
        calibration: Calibration,
        most_bytes: float,
        *,
        dynamic: bool,
        mixed_kernels: bool = False,
        progress: Callable[[int, int], object],
    ) -> None:
        """`dynamic` allows ranges that are found at run time. `progress` takes the layers done, and their number.

        With `mixed_kernels`, the runtime takes int8 weights also for a layer whose result or input is in float.
        """
        self.multiply_adds = calibration.multiply_adds
        sites = calibration.usable(calibration.sites)
        dense = [site for site in sites if site.is_dense]
        spatial = [site for site in sites if not site.is_dense]
        if self.share_of_work(spatial) < _SLIGHT_CONVOLUTIONS and _values(spatial) < _SLIGHT_CONVOLUTIONS * _values(
            sites
        ):
            spatial = []  # such as the one that cuts a transformer's picture into patches
        seen = {tensor: channels for tensor, channels in calibration.spatial.items() if channels.is_usable}
        heads = self._with_few_rows([*dense, *spatial]) if mixed_kernels else []
        self.quantized: dict[Site, QuantizedSite] = {site: quantize_weights(site) for site in heads}
        spatial = [site for site in spatial if site not in self.quantized]
        self._spatial = set(spatial)
        kind = MixedConvolutions if mixed_kernels else Convolutions
        self._convolutions = kind(graph, spatial, seen, calibration.patches)
        self._compressible = set() if mixed_kernels else self._spatial
        """The layers that can run in float with their weights stored as codes."""
        for group in sharing([site for site in dense if site not in self.quantized]):
            progress(len(self.quantized), len(dense) + len(spatial))
            self.quantized |= quantize_dense(group, calibration.dense, dynamic=dynamic)
        for site in spatial:
            progress(len(self.quantized), len(dense) + len(spatial))
            self.quantized[site] = self._convolutions.quantize(site)

        self.lstms = {lstm: quantize_lstm(lstm) for lstm in calibration.lstms}
        noises: dict[Part, float] = {site: each.noise for site, each in self.quantized.items()}
        noises |= {lstm: noise for lstm, (_, noise) in self.lstms.items()}
        self._parts = list(noises)
        places = {layer: place for place, layer in enumerate(graph.layers)}
        self.noises = {part: noises[part] for part in sorted(noises, key=lambda part: places[part.layer])}
        """In the order of computing, what each layer is taken to cost the outputs."""
        self._float_bytes = _bytes_per_float(graph)
        self._saved_bytes = self._float_bytes - 1
        """By storing one value as int8."""
        self._spare_bytes = most_bytes - graph.file_bytes
        self._spare_bytes += self._saved_bytes * _values(self.quantized)
        self._spare_bytes -= self._float_bytes * _values(_also_read_in_float(graph, self.quantized))
        self._spare_bytes -= sum(_ADDED_BYTES + 13 * sum(site.filters().shape[:2]) for site in self.quantized)
        self._spare_bytes += sum(self._saved_bytes * lstm.size - _parameter_bytes(lstm) for lstm in self.lstms)
        self.tables = tuple(self._tables(graph))
        others = [weights for weights in find_recurrent_weights(graph) if weights not in _weights_of(self.lstms)]
        self._recurrent, self._spare_bytes = self._recurrent_codes(others, self._spare_bytes)
        slight = []
        allowance = _SLIGHT_WORK
        # An LSTM that must run in float has more need of the file's spare room.
        for site in sorted(() if self.lstms else dense, key=self.multiply_adds.__getitem__):
            allowance -= self.share_of_work([site])
            if allowance > 0:
                slight.append(site)
        is_stem = self.share_of_work(spatial) < _STEM_WORK
        light = spatial if is_stem else self._with_few_rows([*dense, *spatial])
        self.slight = self._affordable(slight) + [site for site in light if site in self._compressible]
        """The layers that are best left in float, such as a classifier's head."""

    @property
    def equalized(self) -> Collection[Tensor]:
        return self._convolutions.gains.keys() if isinstance(self._convolutions, Convolutions) else ()

    def noisiest(self) -> list[Part]:
        """The layers that the file has room for in float: the slight ones, then by noise for each multiply-add."""
        others = [site for site in self._parts if site not in self.slight]
        others.sort(key=lambda site: -self.noises[site] / max(self.multiply_adds[site], 1))
        order = [*self.slight, *others]
        growing = [site for site in order if isinstance(site, Site) and site not in self._compressible]
        fitting = {*self._compressible, *self.lstms, *self._affordable(growing)}
        return [site for site in order if site in fitting]

    def recipe(self, parts_in_float: Collection[Part]) -> Recipe:
        in_float = [part for part in parts_in_float if isinstance(part, Site)]
        integer = [site for site in self.quantized if site not in in_float]
        products = [self.quantized[site].product for site in integer]
        exact = self._affordable(sorted(in_float, key=lambda site: (not site.is_dense, site.size)))
        if isinstance(self._convolutions, Convolutions):
            products += [
                self._convolutions.in_float(site) if site in exact else self._convolutions.with_small_weights(site)
                for site in in_float
                if not site.is_dense
            ]
        ranges = self._convolutions.ranges([site for site in integer if site in self._spatial])
        lstms = tuple(new for lstm, (new, _) in self.lstms.items() if lstm not in parts_in_float)
        unrounded = _weights_of([lstm for lstm in self.lstms if lstm in parts_in_float])
        added = sum(site.size for site in exact) + sum(weights.value_count for weights in unrounded)
        recurrent, _ = self._recurrent_codes(unrounded, self._spare_bytes - self._saved_bytes * added)
        return Recipe(tuple(products), self.tables, ranges, self._recurrent | recurrent, lstms)

    def share_of_work(self, sites: Collection[Site]) -> float:
        return sum(self.multiply_adds[site] for site in sites) / (self.multiply_adds.total() or 1)

    def _with_few_rows(self, sites: Sequence[Site]) -> list[Site]:
        """The layers that read a pooled result. Few rows say little of a range, and take little time in float."""
        usual_rows = self.multiply_adds.total() / (sum(site.size for site in sites) or 1)
        return [site for site in sites if self.multiply_adds[site] / site.size < _FEW_ROWS * usual_rows]

    def _affordable(self, sites: list[Site]) -> list[Site]:
        chosen = []
        spare = self._spare_bytes
        for site in sites:
            if self._saved_bytes * site.size <= spare:
                spare -= self._saved_bytes * site.size
                chosen.append(site)
        return chosen

    def _recurrent_codes(self, tensors: Sequence[Tensor], spare_bytes: float) -> tuple[dict[Tensor, Codes], float]:
        """Codes for these recurrent weights, the largest first, until the file fits. Also the bytes then to spare."""
        coded = {}
        for weights in sorted(tensors, key=lambda tensor: tensor.value_count, reverse=True):
            if spare_bytes < 0:
                coded[weights] = round_nearest(weights.reals().swapaxes(0, 1))
                spare_bytes += self._saved_bytes * weights.value_count - coded[weights].scale.nbytes
        return coded, spare_bytes

    def _tables(self, graph: Graph) -> Iterator[NewTable]:
        """Store tables as codes, the largest first, until the file fits. Only then does one share a layer's codes."""
        lookups: dict[Tensor, list[Layer]] = {}
        for layer in find_tables(graph):
            if (table := layer.inputs[0]) is not None and np.isfinite(table.reals()).all():
                lookups.setdefault(table, []).append(layer)
        tied = {site.weights: site for site in self.quantized if site.weights in lookups and not site.turned}
        self._spare_bytes -= sum(
            self._float_bytes * site.size for site in tied.values()
        )  # the table still reads the float values
        coded = []
        for table in sorted(lookups, key=lambda table: table.value_count, reverse=True):
            if self._spare_bytes < 0:
                self._spare_bytes += self._saved_bytes * table.value_count - 4 * len(table.reals())
                coded.append(table)
        for table in coded:
            if self._spare_bytes < 0 and table in tied:
                self._spare_bytes += table.value_count
                rows, gain = _as_table(self.quantized[tied[table]].product)
            else:
                rows, gain = round_nearest(table.reals()), None
            yield from (NewTable(layer, rows, gain) for layer in lookups[table])


def _bytes_per_float(graph: Graph) -> float:
    """What a constant's value takes on average. An IR usually stores float16, and equal constants once."""
    values = sum(tensor.value_count for tensor in graph.tensors if tensor.is_constant and tensor.storage == "float32")
    return min(sum(file.stat().st_size for file in graph.files or graph.all_files) / max(values, 1), 4)


def _also_read_in_float(graph: Graph, sites: Collection[Site]) -> list[Site]:
    """The sites whose float weights stay in the file, since a product that is no site reads them too."""
    layers = {site.layer for site in sites}
    products = (layer for layer in graph.layers if layer.kind in PRODUCTS and layer not in layers)
    read = {layer.input(1) for layer in products}
    return [site for site in sites if site.weights in read]


def _weights_of(lstms: Collection[Lstm]) -> list[Tensor]:
    return list(dict.fromkeys(weights for lstm in lstms for weights in (lstm.weights, lstm.state_weights)))


def _parameter_bytes(lstm: Lstm) -> int:
    """Each gate has a float32 scale and an int8 zero point in each of the two weights."""
    directions, gates, _ = lstm.weights.reals().shape
    return 2 * 5 * directions * gates


def _values(sites: Collection[Site]) -> int:
    """How many values the sites' weights have. Shared weights count once."""
    return sum(weights.value_count for weights in {site.weights for site in sites})


def _as_table(product: NewProduct) -> tuple[Codes, Array | None]:
    """A dense layer's codes stand for its weights over its intake's gain."""
    assert isinstance(product.weights, Codes)
    return product.weights, product.intake.gain if product.intake else None
