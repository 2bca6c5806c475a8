"""The files in which a device wrote its tensors, as named arrays. Nothing here knows the model.

`forms` recognizes a file or a folder, `polygraphy` reads that tool's JSON, and `rows` reads a few samples of an array.
"""

from qinspect.inputs.dumps.forms import Dumps, RawArray, ways_to_open
from qinspect.inputs.dumps.rows import RowReader

__all__ = ["Dumps", "RawArray", "RowReader", "ways_to_open"]
