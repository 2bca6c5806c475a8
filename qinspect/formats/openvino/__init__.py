"""OpenVINO IR: an .xml file of layers and edges, with the constants in a .bin beside it."""

from qinspect.formats.record import Adviser, Cutter, Format, Reader, RecipeWriter, Writer


def _reader() -> Reader:
    from qinspect.formats.openvino import reader

    return reader


def _writer() -> Writer:
    from qinspect.formats.openvino import writer

    return writer


def _adviser() -> Adviser:
    from qinspect.formats.openvino import advice

    return advice


def _recipe_writer() -> RecipeWriter:
    from qinspect.formats.openvino import recipe_writer

    return recipe_writer


def _cutter() -> Cutter:
    from qinspect.formats.openvino import cutter

    return cutter


FORMAT = Format("openvino", (".xml",), _reader, _writer, _adviser, _recipe_writer, cutter=_cutter)
