"""TFLite (LiteRT) models. Reading needs no extra; running and writing need `litert`."""

from qinspect.formats.record import Cutter, Format, Reader, Writer


def _reader() -> Reader:
    from qinspect.formats.tflite import reader

    return reader


def _writer() -> Writer:
    from qinspect.formats.tflite import writer

    return writer


def _cutter() -> Cutter:
    from qinspect.formats.tflite import cutter

    return cutter


FORMAT = Format("tflite", (".tflite", ".lite"), _reader, _writer, cutter=_cutter)
