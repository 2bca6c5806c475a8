"""Users' sample data, turned into batches that a model accepts.

Data flows through the modules in this order: `paths`, `listing` and `sources` find it, a module for each kind of file
reads it, `processors` prepares text, images and sound, `layout` cuts it into samples, `decoders` fills in what
follows from tokens, `values` converts it to the input's type, and `batches` groups it.
"""

from qinspect.inputs.batches import Batch, Inputs, open_inputs
from qinspect.inputs.twin import feed_for

__all__ = ["Batch", "Inputs", "feed_for", "open_inputs"]
