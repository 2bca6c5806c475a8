"""TFLite (LiteRT) models. Reading needs no extra; running and writing need `litert`."""

from qinspect.formats.record import Format, Reader, Writer


def _reader() -> Reader:
    from qinspect.formats.tflite import reader

    return reader


def _writer() -> Writer:
    from qinspect.formats.tflite import writer

    return writer


FORMAT = Format("tflite", (".tflite", ".lite"), _reader, _writer)
