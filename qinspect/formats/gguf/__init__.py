"""GGUF, the checkpoint format of llama.cpp."""

from qinspect.formats.record import Format, Reader


def _reader() -> Reader:
    from qinspect.formats.gguf import reader

    return reader


FORMAT = Format("gguf", (".gguf",), _reader)
