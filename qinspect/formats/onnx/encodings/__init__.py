"""Encodings: quantization parameters in a file beside a float ONNX model.

`documents` parses the file. `placement` says which of the model's tensors its entries round, and `inserting` builds
that QDQ model in memory, so that all else treats it as any other. The format here is that of such a file alone.
"""

import re
from codecs import BOM_UTF8
from pathlib import Path

from qinspect.formats.record import Format, Reader, Writer

_STARTS = (
    rb"TRT-\d+-",
    rb'\{.*"((activation_|param_)encodings"\s*:|encodings"\s*:\s*\[|TensorsData")',
    rb'\{(\s*"[^"]+"\s*:\s*\[\s*-?\d+\.[-+e\d]+\s*,\s*-?\d+\.[-+e\d]+\s*\]\s*[,}]){2}',
    rb"([^\s:]+ -?\d+\.\d+(e[-+]\d+)?\s+){2}",
)
"""Of a TensorRT cache, the kinds in JSON that have titles, JSON with a pair for each name, and onnxruntime's table."""
_START_BYTES = 1 << 16


def is_encodings(path: Path) -> bool:
    """Whether a file starts as a calibration cache or an encodings file does, whatever its suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_START_BYTES).removeprefix(BOM_UTF8).lstrip()
    return any(re.match(pattern, start, re.DOTALL) for pattern in _STARTS)


def _reader() -> Reader:
    from qinspect.formats.onnx.encodings import alone

    return alone


def _writer() -> Writer:
    from qinspect.formats.onnx.encodings import writer

    return writer


FORMAT = Format("encodings", (".encodings",), _reader, _writer)
