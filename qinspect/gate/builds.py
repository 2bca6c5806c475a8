"""What `diff` must know of its two builds before it inspects them."""

from dataclasses import replace
from pathlib import Path

from qinspect import formats
from qinspect.model.request import Request


def has_block_scales(model: Path) -> bool:
    """Whether any tensor of the model has a scale for each block, or is packed together with its scales."""
    quantizers = (tensor.quantizer for tensor in formats.read(model).quantized.values())
    return any(each is not None and (each.granularity == "block" or each.scheme == "packed") for each in quantizers)


def with_encodings_where_they_fit(requests: list[Request]) -> list[Request]:
    """The requests, of which only a float model keeps `--encodings`. That model is the reference of both."""
    floats = [each.model for each in requests if formats.takes_encodings(Path(each.model))]
    if not floats:
        return requests
    return [
        each if each.model in floats else replace(each, encodings=None, reference=each.reference or floats[0])
        for each in requests
    ]
