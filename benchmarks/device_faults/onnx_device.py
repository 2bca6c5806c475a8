"""A simulated device for QDQ models. NumPy computes quantizers and faulty layers, and onnxruntime each other node."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.device_faults.device import Arrays, Behaviour, Tensor
from benchmarks.device_faults.products import Product


class OnnxDevice:
    channels_last = False

    def __init__(self, path: Path) -> None:
        self._model = onnx.load(path)
        self._makers = {node.output[0]: node for node in self._model.graph.node}
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in self._model.graph.initializer}
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}
        self._nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, Tensor] = {}
        sources: dict[str, frozenset[str]] = {}
        for node in self._model.graph.node:
            if all(name in self._constants for name in node.input):
                self._constants[node.output[0]] = self._compute(node, self._constants)
                continue
            self._nodes.append(node)
            nearest = frozenset().union(*(sources.get(name, ()) for name in node.input if node.op_type != "Shape"))
            if node.op_type == "QuantizeLinear":
                readers = [other.output[0] for other in self._model.graph.node if node.output[0] in other.input]
                names = node.input[0], node.output[0], *readers
                self.tensors[names[0]] = Tensor(names, *self._grid(node), nearest)
                nearest = frozenset(names[:1])
            sources[node.output[0]] = nearest

    def sites(self, fault: str) -> list[str]:
        """In a transformer, the bias is a layer of its own."""
        layers = {name: self._layer(name) for name in self.tensors if name in self._makers}
        return [
            name
            for name, node in layers.items()
            if (node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in self._constants)
            or (fault == "no-bias" and node.op_type == "Add" and any(".bias" in source for source in node.input))
        ]

    def run(self, sample: Arrays, behaviour: Behaviour) -> Arrays:
        values = self._constants | sample
        for node in self._nodes:
            if node.op_type != "QuantizeLinear":
                values[node.output[0]] = self._compute(node, values)
                continue
            name, tensor = node.input[0], self.tensors[node.input[0]]
            if name in behaviour.faults:
                steps = self._faulty_steps(name, values, behaviour.faults[name])
            else:
                steps = (values[name] / np.float32(tensor.scale)).astype(np.float64)
                steps = (steps if behaviour.noisy and name not in sample else np.rint(steps)) + tensor.zero_point
            values[node.output[0]] = behaviour.round(steps, name)
        return {name: values[tensor.names[1]] for name, tensor in self.tensors.items()}

    def _grid(self, node: onnx.NodeProto) -> tuple[float, int]:
        return self._constants[node.input[1]].item(), self._constants[node.input[2]].item()

    def _layer(self, name: str) -> onnx.NodeProto:
        node = self._makers[name]
        return self._makers[node.input[0]] if node.op_type == "Relu" else node

    def _faulty_steps(self, name: str, values: Arrays, fault: str) -> np.ndarray:
        node, tensor = self._layer(name), self.tensors[name]
        if node.op_type == "Add":
            (activation,) = (source for source in node.input if source not in self._constants)
            return values[activation] / tensor.scale + tensor.zero_point
        codes = values[self._makers[node.input[0]].input[0]]
        product = self._product(node, name)
        if node.op_type == "Conv":
            return np.moveaxis(product.steps(np.moveaxis(codes, 1, -1), fault), -1, 1)
        return product.steps(codes.reshape(1, 1, -1, codes.shape[-1]), fault).reshape(values[name].shape)

    def _product(self, node: onnx.NodeProto, name: str) -> Product:
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        input_scale, input_zero_point = self._grid(self._makers[node.input[0]])
        weights, scales, _ = (self._constants[source] for source in self._makers[node.input[1]].input)  # symmetric
        if node.op_type == "Conv":
            weights = np.moveaxis(weights, 1, -1)
        else:
            weights = (weights if options.get("transB") else weights.T)[:, None, None, :]
        bias = self._constants[node.input[2]] if len(node.input) > 2 else 0
        top, left, bottom, right = options.get("pads", [0] * 4)
        return Product(
            weights,
            scales.reshape(-1),
            np.rint(bias / (input_scale * scales.astype(np.float64))),
            input_scale,
            input_zero_point,
            self.tensors[name].scale,
            self.tensors[name].zero_point,
            tuple(options.get("strides", (1, 1))),
            ((top, bottom), (left, right)),
            relu=self._makers[name].op_type == "Relu",
        )

    def _compute(self, node: onnx.NodeProto, values: Arrays) -> np.ndarray:
        feed = {name: values[name] for name in node.input}
        if node.output[0] not in self._sessions:
            inputs = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
                for name, array in feed.items()
            ]
            graph = helper.make_graph([node], "node", inputs, [helper.make_empty_tensor_value_info(node.output[0])])
            model = helper.make_model(graph, ir_version=8, opset_imports=self._model.opset_import)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            options.enable_cpu_mem_arena = False
            self._sessions[node.output[0]] = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return self._sessions[node.output[0]].run(None, feed)[0]
