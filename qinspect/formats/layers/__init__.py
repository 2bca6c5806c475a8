"""The layer file: a network stated by its parameters in TOML or JSON, which runs on our own kernels."""

from qinspect.formats.record import Format, Reader, Writer


def _reader() -> Reader:
    from qinspect.formats.layers import reader

    return reader


def _writer() -> Writer:
    from qinspect.formats.layers import writer

    return writer


FORMAT = Format("layers", (".toml", ".json"), _reader, _writer)
