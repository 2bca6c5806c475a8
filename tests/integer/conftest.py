import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.integer.replaying import mismatches, replay


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def draw(random):
    """Values over an integer type's whole range, or small whole floats."""

    def draw(dtype, *shape):
        if np.dtype(dtype).kind == "f":
            return random.integers(-30, 30, shape).astype(dtype)
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return draw


@pytest.fixture
def replayed(tmp_path):
    """Replays one node, whose operands at the positions in `fed` are the model's inputs."""

    def replayed(op, operands, fed=(0,), result=None, **attributes):
        names = [f"in{index}" for index in range(len(operands))]
        domain = "" if onnx.defs.has(op) else "com.microsoft"
        kinds = [helper.np_dtype_to_tensor_dtype(array.dtype) for array in operands]
        graph = helper.make_graph(
            [helper.make_node(op, names, ["y"], domain=domain, **attributes)],
            "graph",
            [helper.make_tensor_value_info(names[index], kinds[index], operands[index].shape) for index in fed],
            [helper.make_tensor_value_info("y", result or kinds[-1], None)],
            [numpy_helper.from_array(np.asarray(array), names[i]) for i, array in enumerate(operands) if i not in fed],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), tmp_path / "m.onnx")
        results, notes = replay(tmp_path / "m.onnx", lambda _: [[operands[index] for index in fed]])
        assert not notes and not mismatches(results)
        return results

    return replayed
