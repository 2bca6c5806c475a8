"""Runs an IR on OpenVINO's CPU plugin at float32, with the wanted tensors as extra outputs."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any
from weakref import ref
from xml.etree.ElementTree import Element, tostring

import numpy as np

from qinspect.engines.base import RunOptions
from qinspect.errors import RunError, cannot_run, importing_extra
from qinspect.formats.openvino.copy import IrCopy, changed
from qinspect.model.graph import Graph, Tensor
from qinspect_kernels.grids import RangeGrid
from qinspect_kernels.number_types import Array

Detour = tuple[Tensor, Callable[[Any, Any, Any], Any]]
"""A tensor, and a function from OpenVINO's opset, model and layer to the node that the layer's readers get instead."""

_KEPT_REQUESTS = 3
_SOURCE_LOCATION = re.compile(r"(?:Exception from|Check '.*?' failed at) \S+:\d+:?")


def imported_runtime(graph: Graph, job: str) -> Any:
    """The `openvino` module. Raises MissingExtra, which names the job."""
    with importing_extra(graph.path, job, "openvino"):
        import openvino
    return openvino


def runtime_name(openvino: Any) -> str:
    return f"OpenVINO {openvino.__version__.split('-')[0]}"


def refusal(graph: Graph, error: Exception) -> RunError:
    return cannot_run(graph.path, _SOURCE_LOCATION.sub("", str(error)), "OpenVINO")


def cpu_settings(options: RunOptions) -> dict[str, Any]:
    settings = {
        "INFERENCE_NUM_THREADS": options.threads,
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bf16 where the CPU has it
        "KV_CACHE_PRECISION": "f32",
    }
    if not options.for_speed:
        settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0  # the default quantizes the inputs of compressed layers
    if not options.optimize:
        # Low-precision transformations move scales past layers, so that a tap no longer gives the file's values.
        settings |= {"LP_TRANSFORMS_MODE": False, "SNIPPETS_MODE": "DISABLE"}
    return settings


def tapped_net(graph: Graph, named: Iterable[Tensor], tapped: Iterable[Tensor]) -> Element:
    """The model with a Result for each tap, and with some layers named by key, since their names may repeat."""
    source = graph.source
    draft = IrCopy(source.net, source.bodies[source.net])
    for node in draft.nodes:
        if node.type == "Result":
            draft.remove(node.id)
    for tensor in named:
        node, _ = source.ports[tensor.key]
        draft.layers[node.id] = changed(node.element, name=tensor.key)
    for tensor in tapped:
        node, port = source.ports[tensor.key]
        draft.add("Result", f"result {tensor.key}", {}, [(node.id, port)])
    return draft.element()


def mapped_weights(graph: Graph) -> Array:
    """The weights' file. OpenVINO shares only writable memory, and the model must not outlive it."""
    has_weights = graph.files and graph.files[0].stat().st_size
    return np.memmap(graph.files[0], np.uint8, "c") if has_weights else np.zeros(1, np.uint8)


def port_keys(model: Any) -> tuple[list[str], list[str]]:
    """The keys of the parameters and of the results of a model that was read from a `tapped_net`."""
    inputs = [parameter.get_friendly_name() for parameter in model.get_parameters()]
    return inputs, [result.get_friendly_name().removeprefix("result ") for result in model.get_results()]


class OpenVinoSession:
    arithmetic = "openvino"

    def __init__(
        self,
        graph: Graph,
        keys: Collection[str],
        options: RunOptions,
        detours: Sequence[Detour] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """`settings` are further properties of the plugin."""
        openvino = imported_runtime(graph, "running it")
        self.runtime = runtime_name(openvino)
        self._graph = graph
        self._requests: deque[tuple[Any, list[ref[Array]]]] = deque(maxlen=_KEPT_REQUESTS)
        wanted = {*keys, *(tensor.key for tensor in graph.outputs)}
        self._fed = [tensor.key for tensor in graph.inputs if tensor.key in wanted]
        reachable = [tensor for tensor in graph.tensors if not tensor.scope and tensor not in graph.inputs]
        tapped = [tensor for tensor in reachable if tensor.key in wanted and not tensor.holds_codes]
        if not options.optimize:
            detours = [*detours, *((tensor, _spelled_out) for tensor in reachable if _plugin_departs(tensor))]
        self._weights = mapped_weights(graph)
        try:
            core = openvino.Core()
            weights = openvino.Tensor(self._weights, shared_memory=True)
            net = self._net([*graph.inputs, *(tensor for tensor, _ in detours)], tapped)
            model = core.read_model(tostring(net), weights)
            _take_detours(openvino.opset13, model, detours)
            self._inputs, self._outputs = port_keys(model)
            if not options.optimize:
                model.add_outputs(_shifts_before_quantizers(model))
            self._compiled = core.compile_model(
                at_float32(openvino, model), "CPU", {**cpu_settings(options), **(settings or {})}
            )
        except RuntimeError as error:
            raise refusal(graph, error) from None

    def run(self, feed: Mapping[str, Array]) -> Mapping[str, Array]:
        try:
            request, lent = self._idle_request()
            request.reset_state()
            results = request.infer([feed[key] for key in self._inputs], share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            raise refusal(self._graph, error) from None
        arrays = dict(zip(self._outputs, results.values(), strict=False))  # the rest only prevent folding
        lent[:] = map(ref, arrays.values())
        for tensor in self._graph.outputs:
            if tensor.key in arrays:  # callers keep these, which would tie up the request
                arrays[tensor.key] = arrays[tensor.key].copy()
        return arrays | {key: feed[key] for key in self._fed}

    def _net(self, named: Iterable[Tensor], tapped: Iterable[Tensor]) -> Element:
        return tapped_net(self._graph, named, tapped)

    def _idle_request(self) -> tuple[Any, list[ref[Array]]]:
        """A request whose last results nobody holds. Reusing its buffers takes half the time of filling new ones."""
        for request, lent in self._requests:
            if all(array() is None for array in lent):
                return request, lent
        self._requests.append((self._compiled.create_infer_request(), []))
        return self._requests[-1]


def _plugin_departs(tensor: Tensor) -> bool:
    """Whether the CPU plugin computes this FakeQuantize otherwise than its specification says.

    The plugin drops a 16-bit FakeQuantize, and gives NaN or a constant for an empty or inverted input range.
    """
    grid = tensor.grid
    if not isinstance(grid, RangeGrid) or tensor.is_constant:
        return False
    return grid.levels == 2**16 or bool((grid.input_low >= grid.input_high).any())


def _spelled_out(ops: Any, model: Any, layer: Any) -> Any:
    """The specification's formula for a FakeQuantize, in plain operators."""
    x, low, high, output_low, output_high = (ops.convert(value, "f32") for value in layer.input_values())
    steps = ops.constant(np.float32(layer.get_attributes()["levels"] - 1))
    level = ops.round((x - low) / (high - low) * steps, "half_to_even")
    y = level / steps * (output_high - output_low) + output_low
    y = ops.select(ops.greater(x, ops.maximum(low, high)), output_high, y)
    y = ops.select(ops.less_equal(x, ops.minimum(low, high)), output_low, y)
    return ops.convert(y, layer.get_output_element_type(0))


def _take_detours(ops: Any, model: Any, detours: Sequence[Detour]) -> None:
    # OpenVINO moves a layer's name to the Convert that it puts before a v10 model's float16 Result.
    layers = {
        layer.get_friendly_name(): layer.input_value(0).get_node() if layer.get_type_name() == "Convert" else layer
        for layer in (model.get_ops() if detours else ())
    }
    for tensor, detour in detours:
        if (layer := layers.get(tensor.key)) is not None:  # absent if no result depends on it
            readers = layer.output(0).get_target_inputs()
            replacement = detour(ops, model, layer)
            for reader in readers:
                reader.replace_source_output(replacement.output(0))


def at_float32(openvino: Any, model: Any) -> Any:
    """The model with float32 inputs and outputs.

    The plugin computes a float16 model in float32, but would round what goes in and comes out.
    """
    steps = openvino.preprocess.PrePostProcessor(model)
    for side, ports in ((steps.input, model.inputs), (steps.output, model.outputs)):
        for index, port in enumerate(ports):
            if port.get_element_type().is_real():
                side(index).tensor().set_element_type(openvino.Type.f32)
    return steps.build()


def _shifts_before_quantizers(model: Any) -> list[Any]:
    """The results of the scalings and shifts that OpenVINO would fold into a FakeQuantize after them.

    The plugin can compute such a folded range for each channel wrongly. A result that is an output is not folded.
    """
    varying = set(model.get_parameters())
    found = {}
    for node in model.get_ordered_ops():
        sources = [value.get_node() for value in node.input_values()]
        if varying.isdisjoint(sources):
            continue
        varying.add(node)
        if node.get_type_name() == "FakeQuantize":
            before = sources[0].input_value(0).get_node() if sources[0].get_type_name() == "Relu" else sources[0]
            operands = [value.get_node() for value in before.input_values() if value.get_node() in varying]
            is_shift = before.get_type_name() in ("Add", "Subtract", "Multiply") and len(operands) == 1
            if is_shift and not operands[0].get_type_name().endswith(("Convolution", "MatMul")):  # a bias stays
                found[before] = before.output(0)
    return list(found.values())
