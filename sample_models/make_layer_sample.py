"""Trains the CNN, quantizes it to integers, and writes it as layer files. Needs scikit-learn."""

from pathlib import Path
from typing import Any

import numpy as np

from qinspect import engines, formats
from qinspect.formats.layers.document import save
from qinspect_kernels.number_types import Array
from training import Digits, Weights, split_digits, train_cnn

FOLDER = Path(__file__).parent / "qinspect_samples" / "digits-layers"
STORY = (
    "An integer-only CNN as a layer file, with conv2's output range set too narrow and one of fc1's biases saturated."
)
CALIBRATION_SIZE = 300
NARROWED, NARROWED_BY = "conv2", 8
"""As if its range had been copied from an earlier checkpoint, whose activations were smaller."""
SATURATED, SATURATED_CHANNEL = "fc1", 5

Table = dict[str, Any]


def float_network(weights: Weights) -> Table:
    def layer(kind: str, name: str, **fields: Any) -> Table:
        return {
            "kind": kind,
            "name": name,
            **fields,
            "weights": weights[f"{name}.weight"],
            "bias": weights[f"{name}.bias"],
        }

    return {
        "version": 1,
        "description": "A CNN for 8x8 handwritten digits.",
        "inputs": [{"name": "pixels", "shape": ["?", 1, 8, 8]}],
        "layers": [
            layer("convolution", "conv1", padding=1, activation="relu"),
            layer("convolution", "conv2", padding=1, activation="relu"),
            {"kind": "max_pool", "name": "pool", "size": 2},
            {"kind": "reshape", "name": "features", "shape": [-1, 256]},
            layer("inner_product", "fc1", activation="relu"),
            layer("inner_product", "logits"),
        ],
    }


def run(path: Path, images: Array) -> dict[str, Array]:
    graph = formats.read(path)
    keys = [tensor.key for tensor in graph.tensors]
    return dict(engines.engine_for(graph).open(keys, engines.RunOptions(1)).run({"pixels": images}))


def uint8_range(values: Array) -> Table:
    low, high = min(values.min(), 0), values.max()
    scale = np.float32((high - low) / 255)
    return {"type": "uint8", "scale": scale, "zero_point": round(-low / scale)}


def integer_network(network: Table, seen: dict[str, Array]) -> Table:
    """Min-max uint8 activations, and int8 weights with a scale for each output."""
    before = uint8_range(seen["pixels"])
    layers = [{"kind": "quantize", "name": "pixels_uint8", "output": before}]
    for layer in network["layers"]:
        if "weights" in layer:
            weights, output = layer["weights"], uint8_range(seen[layer["name"]])
            scales = np.abs(weights).reshape(len(weights), -1).max(1) / np.float32(127)
            codes = np.rint(weights.T / scales).T.astype(np.int8, order="C")
            bias = np.rint(layer["bias"] / (before["scale"] * scales)).astype(np.int32)
            layer = layer | {"weights": {"type": "int8", "scale": scales, "codes": codes}, "bias": {"codes": bias}}
            layer["output"] = before = output
        layers.append(layer)
    return network | {"backend": "nnapi", "layers": layers}


def accuracy(path: Path, test: Digits) -> str:
    right = np.mean(run(path, test.images)["logits"].argmax(1) == test.labels)
    return f"{path.name}: {right:.1%} of the held-out digits"


def main() -> None:
    train, test = split_digits()
    FOLDER.mkdir(exist_ok=True)
    model, twin = FOLDER / "model.toml", FOLDER / "float.toml"
    network = float_network({name.replace("fc2", "logits"): array for name, array in train_cnn(train).items()})
    save(network, twin)
    seen = run(twin, train.images[:CALIBRATION_SIZE])
    seen[NARROWED] = seen[NARROWED] / NARROWED_BY
    broken = integer_network(network, seen)
    next(each for each in broken["layers"] if each["name"] == SATURATED)["bias"]["codes"][SATURATED_CHANNEL] = -(2**31)
    save(broken, model)
    np.save(FOLDER / "inputs.npy", test.images)
    fields = {"story": STORY, "model": model.name, "reference": twin.name, "inputs": "inputs.npy"}
    (FOLDER / "sample.toml").write_text("".join(f'{key} = "{value}"\n' for key, value in fields.items()))
    print(accuracy(twin, test), accuracy(model, test), sep="\n")


if __name__ == "__main__":
    main()
