"""ONNX: QDQ, integer operators and QONNX."""

from qinspect.formats.record import Adviser, Format, Reader, Writer


def _reader() -> Reader:
    from qinspect.formats.onnx import reader

    return reader


def _writer() -> Writer:
    from qinspect.formats.onnx import writer

    return writer


def _adviser() -> Adviser:
    from qinspect.formats.onnx import advice

    return advice


FORMAT = Format("onnx", (".onnx",), _reader, _writer, _adviser)
