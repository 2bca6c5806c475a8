"""Runs an IR in which each quantizer can be left out, without compiling it again."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from qinspect.engines.base import RunOptions, Switches, switch_key
from qinspect.engines.openvino.session import OpenVinoSession
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Limits


def _switch(tensor: Tensor, clamp: Limits | None, ops: Any, model: Any, layer: Any) -> Any:
    """What the layer's readers get instead: the weights that are fed, or its input if the switch is off."""
    shape, dtype = (layer.shape, np.float32) if tensor.is_constant else ([], bool)
    fed = ops.parameter(shape, dtype, name=switch_key(tensor.name))
    model.add_parameters([fed])
    if tensor.is_constant:
        return ops.convert(fed, layer.get_output_element_type(0))
    x = layer.input_value(0)
    return ops.select(fed, layer, x if clamp is None else ops.clamp(x, *clamp))


def switched_session(graph: Graph, switches: Switches, keys: Collection[str], options: RunOptions) -> OpenVinoSession:
    clamps = {graph.quantized[name]: clamp for name, clamp in switches.items()}
    return OpenVinoSession(graph, keys, options, [(t, partial(_switch, t, clamp)) for t, clamp in clamps.items()])
