"""ONNX: QDQ, integer operators and QONNX."""

from qinspect.formats.record import Adviser, Cutter, Format, Reader, RecipeWriter, Widener, Writer


def _reader() -> Reader:
    from qinspect.formats.onnx import reader

    return reader


def _writer() -> Writer:
    from qinspect.formats.onnx import writer

    return writer


def _adviser() -> Adviser:
    from qinspect.formats.onnx import advice

    return advice


def _recipe_writer() -> RecipeWriter:
    from qinspect.formats.onnx import recipe_writer

    return recipe_writer


def _cutter() -> Cutter:
    from qinspect.formats.onnx import cutter

    return cutter


def _widener() -> Widener:
    from qinspect.formats.onnx import widening

    return widening


FORMAT = Format("onnx", (".onnx",), _reader, _writer, _adviser, _recipe_writer, cutter=_cutter, widener=_widener)
