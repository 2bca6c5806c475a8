"""The layer file: a network stated by its parameters in TOML or JSON, which runs on our own kernels."""

from qinspect.formats.record import Cutter, Format, Reader, Writer


def _reader() -> Reader:
    from qinspect.formats.layers import reader

    return reader


def _writer() -> Writer:
    from qinspect.formats.layers import writer

    return writer


def _cutter() -> Cutter:
    from qinspect.formats.layers import cutter

    return cutter


FORMAT = Format("layers", (".toml", ".json"), _reader, _writer, cutter=_cutter)
