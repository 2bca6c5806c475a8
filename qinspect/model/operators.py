"""The operators that have no kind but that analysis must know, by their names in ONNX, OpenVINO and TFLite."""

SHAPE_OPS = frozenset({"Shape", "Size", "ShapeOf", "SHAPE", "RANK"})
"""These read only their input's sizes."""
CAST_OPS = frozenset({"Cast", "Convert", "CAST"})
"""These change a tensor's type. Only a cast between float types has the kind "identity"."""
SUBGRAPH_OPS = frozenset({"If", "Loop", "Scan", "TensorIterator", "IF", "WHILE"})
"""These run a subgraph."""
CHOOSING_OPS = frozenset({"ArgMax", "ArgMin", "TopK", "ARG_MAX", "ARG_MIN", "TOPK_V2"})
"""These choose by comparing values, so the smallest error can change their result."""

INTEGER_LSTM = "DynamicQuantizeLSTM"
"""onnxruntime's own operator, which ranges its input and its state at run time."""
RECURRENT_OPS = frozenset(("LSTM", "GRU", "RNN"))
"""ONNX's, in float. Their second and third inputs are the weights for the input and for the state."""
