"""Feeds the float reference the data that the quantized model gets."""

from qinspect.errors import FileError, wrong_reference
from qinspect.inputs.batches import Batch
from qinspect.inputs.demands import fits, wanted
from qinspect.inputs.values import store
from qinspect.model.graph import Graph, Tensor
from qinspect_kernels.number_types import Array


def feed_for(reference: Graph, graph: Graph, batch: Batch) -> dict[str, Array]:
    """The batch's real values, by the reference's keys and in its types."""
    if len(reference.inputs) != len(graph.inputs):
        raise _not_a_twin(reference, graph)
    feed = {}
    for twin, tensor in _pairs(reference, graph).items():
        reals = batch.reals[tensor.key]
        if not fits(reals.shape, twin.shape) or (reals.dtype.kind == "f" and _takes_indices(twin)):
            raise _not_a_twin(reference, graph)
        is_ready = reals.dtype.name == twin.storage and not twin.holds_codes
        feed[twin.key] = reals if is_ready else store(reference, twin, reference.path, reals)
    return feed


def _pairs(reference: Graph, graph: Graph) -> dict[Tensor, Tensor]:
    """The two models' inputs, paired by name, then by alias, then by position among the rest."""
    pairs: dict[Tensor, Tensor] = {}
    for names in (lambda tensor: {tensor.name}, lambda tensor: {tensor.name, *tensor.aliases}, lambda _: {""}):
        for twin in reference.inputs:
            free = (tensor for tensor in graph.inputs if tensor not in pairs.values() and names(tensor) & names(twin))
            if twin not in pairs and (match := next(free, None)):
                pairs[twin] = match
    return pairs


def _takes_indices(tensor: Tensor) -> bool:
    return tensor.quantizer is None and tensor.storage.startswith(("int", "uint", "bool"))


def _not_a_twin(reference: Graph, graph: Graph) -> FileError:
    why = f"it takes {wanted(reference.inputs) or 'no inputs'}, and the model takes {wanted(graph.inputs)}"
    return wrong_reference(reference.path, graph.path, why)
