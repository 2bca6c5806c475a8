"""Names the parts of a big model as its author would: a weight by its layer, and each layer's block.

Exporters keep the path of a layer's module in its name, as in `/encoder/layer.2/ffn/lin2/MatMul`. A block is such a
path up to its first number, without the start that nearly all the paths share: here, `layer.2`.
"""

from __future__ import annotations

import re
from collections import Counter
from itertools import takewhile

from msgspec import structs

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.operators import SHAPE_OPS
from qinspect.model.place import layer_using
from qinspect.model.speed import LayerSpeed, Speed
from qinspect.model.walks import PRODUCTS

ModulePath = tuple[str, ...]

_SEPARATOR = re.compile(r"/|\.(?!\d+(?:[./]|$))")
"""A dot before an index, as in `layer.2`, separates nothing."""
_OPERATOR = re.compile(r"(/(aten|prim|ov_ext)::.*|/WithoutBiases)$")
"""What OpenVINO adds to a module's path."""
_UP_TO_A_NUMBER = re.compile(r".*?\d(?![^\W_])")
"""A number that ends a word, so not that of `Conv2d`."""
_NEARLY_ALL = 0.8
"""A model's head and embeddings stand beside its blocks, and have fewer than a fifth of its layers."""


def _module_path(name: str) -> ModulePath:
    """The parts of a name before the last, which names an operator or a parameter. TFLite joins fused names by `;`."""
    name = _OPERATOR.sub("/", name.partition(";")[0])
    return tuple(filter(None, _SEPARATOR.split(name)[:-1]))


def _shared_start(paths: list[ModulePath]) -> ModulePath:
    """The longest run of parts that nearly all the paths begin with, and go on from."""
    starts = Counter(path[:length] for path in paths for length in range(1, len(path)))
    return max((start for start, count in starts.items() if count >= _NEARLY_ALL * len(paths)), key=len, default=())


def _layer_path(layer: Layer) -> ModulePath:
    """The path in a layer's name. A product whose name has none, or is a fused one, takes that of its constants."""
    own = _module_path(layer.name)
    if layer.kind not in PRODUCTS:
        return own
    names = [tensor.name for tensor in layer.inputs if tensor is not None and tensor.is_constant]
    if own:
        names = [name for name in names if name in layer.name.partition(";")[2]]
    return next(filter(None, map(_module_path, names)), own or (layer.name,))


class Naming:
    """The label and the block of each tensor of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        paths = {layer: _layer_path(layer) for layer in graph.layers}
        weights = [_module_path(name) for name, tensor in graph.quantized.items() if tensor.role == "weight"]
        self._untelling = {(), *(path for path, count in Counter(weights).items() if count > max(len(weights) / 2, 1))}
        """Paths that tell no weight from another: none, or one that most have, as in `arith.constant7`."""
        self._start = _shared_start([path for layer, path in paths.items() if layer.kind in PRODUCTS] or weights)
        self._paths = {layer: self._shortened(path) for layer, path in paths.items()}
        self._blocks = self._blocks_of_layers()

    def _shortened(self, path: ModulePath) -> ModulePath:
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(path, self._start, strict=False))
        return path[len(list(shared)) :]

    def _blocks_of_layers(self) -> dict[Layer | None, str]:
        """A layer whose name has no path, and every quantizer, joins the last named layer whose values it gets."""
        blocks: dict[Layer | None, str] = {}
        order = {"": 0}
        for layer, path in self._paths.items():
            if path and layer.kind != "quantize":
                blocks[layer] = _block_in(path)
                order.setdefault(blocks[layer], len(order))
            else:
                producers = filter(None, map(self._graph.producer, filter(None, layer.inputs)))
                feeders = (blocks.get(producer, "") for producer in producers if producer.op not in SHAPE_OPS)
                blocks[layer] = max(feeders, key=order.__getitem__, default="")
        return blocks

    def block(self, tensor: Tensor) -> str:
        """The tensor's block, or "" if nothing before it has a name."""
        is_stored = tensor.is_constant or tensor.role != "activation"
        layer = layer_using(self._graph, tensor) if is_stored else self._graph.producer(tensor)
        return self._block_named(tensor.name) if layer is None and is_stored else self._blocks.get(layer, "")

    def _block_named(self, name: str) -> str:
        return _block_in(self._shortened(_module_path(name)))

    def label(self, tensor: Tensor) -> str | None:
        """A name such as `layer.2/ffn/lin2 weight`, for a weight or a bias whose own name does not tell its layer."""
        if tensor.role == "activation" or _module_path(tensor.name) not in self._untelling:
            return None
        layer = layer_using(self._graph, tensor)
        path = "/".join(self._paths[layer]) if layer else ""
        return f"{path} {tensor.role}" if path not in "/".join(_SEPARATOR.split(tensor.name)) else None

    def placed(self, speed: Speed) -> Speed:
        """The speed with the block and the operator of each of the runtime's steps."""
        layers = {layer.name: layer for layer in self._graph.layers}
        layers |= {tensor.key: layer for layer in self._graph.layers for tensor in layer.outputs}
        blocks = set(self._blocks.values())

        def place(step: LayerSpeed) -> LayerSpeed:
            layer = layers.get(step.key) or layers.get(step.name)
            if layer is not None:
                return structs.replace(step, block=self._blocks[layer], op=layer.op)
            stem = step.name.rpartition("_")[0]  # onnxruntime names a quantizer's step for its tensor
            tensor = self._graph.quantized.get(stem) or self._graph.quantized.get(f"{stem}_quantized")
            block = self._block_named(step.name) if tensor is None else self.block(tensor)
            return structs.replace(step, block=block if block in blocks else "", op=step.kernel)

        return structs.replace(speed, layers=tuple(map(place, speed.layers)))


def _block_in(path: ModulePath) -> str:
    numbered = _UP_TO_A_NUMBER.match("/".join(path))
    return numbered[0] if numbered else path[0] if path else ""
