"""PyTorch's exported programs.

archive     finds the entries of the zip file, and the stored tensors in them
program     decodes the graph's nodes
quantizing  gives the quantizing operators one form
reader      makes a Graph, with builder, names, operators and qdq
writer      writes edits, with rewrite
"""

from qinspect.formats.record import Adviser, Format, Reader, Writer


def _reader() -> Reader:
    from qinspect.formats.pytorch import reader

    return reader


def _writer() -> Writer:
    from qinspect.formats.pytorch import writer

    return writer


def _adviser() -> Adviser:
    from qinspect.formats.pytorch import advice

    return advice


FORMAT = Format("pytorch", (".pt2",), _reader, _writer, _adviser)
