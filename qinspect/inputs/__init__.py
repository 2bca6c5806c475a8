"""Users' sample data, turned into batches that a model accepts.

Data flows through the modules in this order: `sources` finds it, `arrays` and `images` read it, `layout` cuts it into
samples, `values` converts it to the input's type, and `batches` groups it.
"""

from qinspect.inputs.batches import Batch, Inputs, open_inputs
from qinspect.inputs.twin import feed_for

__all__ = ["Batch", "Inputs", "feed_for", "open_inputs"]
