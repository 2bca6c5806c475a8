"""A simulated device for int8 TFLite models. NumPy computes the products, and LiteRT each other operator alone."""

import copy
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from benchmarks.device_faults.device import Arrays, Behaviour, Tensor
from benchmarks.device_faults.products import Product

_OP = schema.BuiltinOperator


class TfliteDevice:
    channels_last = True

    def __init__(self, path: Path) -> None:
        self._model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        self._graph = self._model.subgraphs[0]
        self._products: dict[str, Product] = {}
        self._others: dict[str, Interpreter] = {}
        self.tensors: dict[str, Tensor] = {}
        self._add_tensor(self._graph.inputs[0], [])
        for operator in self._graph.operators:
            name = self._add_tensor(operator.outputs[0], self._activations(operator))
            if self._code(operator) in (_OP.CONV_2D, _OP.DEPTHWISE_CONV_2D, _OP.FULLY_CONNECTED):
                self._products[name] = self._product(operator)
            else:
                self._others[name] = self._alone(operator)

    def sites(self, fault: str) -> list[str]:
        return list(self._products)

    def run(self, sample: Arrays, behaviour: Behaviour) -> Arrays:
        ((name, reals),) = sample.items()
        first = self.tensors[name]
        codes = {name: Behaviour().round(np.rint(reals / np.float32(first.scale)) + first.zero_point, name)}
        for operator in self._graph.operators:
            name = self._name(operator.outputs[0])
            inputs = [codes[self._name(index)] for index in self._activations(operator)]
            if name in self._products:
                image = inputs[0] if inputs[0].ndim == 4 else inputs[0].reshape(1, 1, 1, -1)
                steps = self._products[name].steps(image, behaviour.faults.get(name, ""))
            else:
                steps = _invoke(self._others[name], inputs).astype(np.float64)
                if behaviour.noisy and self._code(operator) != _OP.RESHAPE:  # the part that was rounded away is unknown
                    steps += np.random.default_rng(0).uniform(-0.499, 0.499, steps.shape)
            codes[name] = behaviour.round(steps, name).reshape(self._graph.tensors[operator.outputs[0]].shape)
        return codes

    def _name(self, index: int) -> str:
        return self._graph.tensors[index].name.decode()

    def _code(self, operator: Any) -> int:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return max(code.builtinCode, code.deprecatedBuiltinCode)

    def _activations(self, operator: Any) -> list[int]:
        return [index for index in operator.inputs if self._name(index) in self.tensors]

    def _constant(self, index: int, dtype: type) -> np.ndarray:
        tensor = self._graph.tensors[index]
        return np.frombuffer(bytes(self._model.buffers[tensor.buffer].data), dtype).reshape(tensor.shape)

    def _add_tensor(self, index: int, inputs: list[int]) -> str:
        name, grid = self._name(index), self._graph.tensors[index].quantization
        sources = frozenset(map(self._name, inputs))
        self.tensors[name] = Tensor((name,), float(grid.scale[0]), int(grid.zeroPoint[0]), sources)
        return name

    def _product(self, operator: Any) -> Product:
        source, filters, bias = operator.inputs
        options, weights = operator.builtinOptions, self._constant(filters, np.int8)
        geometry = {}
        if self._code(operator) == _OP.FULLY_CONNECTED:
            weights = weights[:, None, None, :]
        else:
            weights = weights.swapaxes(0, 3) if self._code(operator) == _OP.DEPTHWISE_CONV_2D else weights
            strides = options.strideH, options.strideW
            before, after = (self._graph.tensors[index].shape[1:3] for index in (source, operator.outputs[0]))
            missing = np.maximum((after - 1) * strides + weights.shape[1:3] - before, 0)
            geometry = {"strides": strides, "pads": tuple((total // 2, total - total // 2) for total in missing)}
        x, y = self.tensors[self._name(source)], self.tensors[self._name(operator.outputs[0])]
        return Product(
            weights,
            self._graph.tensors[filters].quantization.scale,
            self._constant(bias, np.int32),
            x.scale,
            x.zero_point,
            y.scale,
            y.zero_point,
            relu=options.fusedActivationFunction == schema.ActivationFunctionType.RELU,
            **geometry,
        )

    def _alone(self, operator: Any) -> Interpreter:
        model, graph = copy.copy(self._model), copy.copy(self._graph)
        graph.operators = [operator]
        graph.inputs = self._activations(operator)
        graph.outputs = operator.outputs
        model.subgraphs = [graph]
        model.signatureDefs = None
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        interpreter = Interpreter(
            model_content=bytes(builder.Output()), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        interpreter.allocate_tensors()
        return interpreter


def _invoke(interpreter: Interpreter, inputs: list[np.ndarray]) -> np.ndarray:
    for details, codes in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], codes)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
