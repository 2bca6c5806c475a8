import copy
import json
import os
import random
import tomllib

from qinspect.analysis.jobs import job
from qinspect.errors import FileError, RunError
from qinspect.formats import read
from qinspect.model.request import Request
from tests.layers.files import EVERY_KIND, X, run

MUTATIONS = int(os.environ.get("QINSPECT_MUTATIONS", 200))
ODD_VALUES = [
    0, 1, 2, 3, -1, 0.5, 300, 2**31, 10**30, 1e-45, 3e38, float("nan"), float("inf"), True, None,
    "", "x", "floor", "\0.npy", "int4", "int16", "int32", "float32", "bool",
    [], [[]], [1], [1, 2], [[1, 2], [3, 4]], ["nan"], [None], {},
]  # fmt: skip
KEYS = [
    "axis",
    "block_size",
    "zero_point",
    "scale",
    "type",
    "strides",
    "dilations",
    "padding",
    "groups",
    "channels_last",
]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutate(rng):
    document = tomllib.loads(EVERY_KIND)
    everywhere = list(places(document))
    node, key = rng.choice(everywhere)
    other, other_key = rng.choice([place for place in everywhere if place[1] == key])
    value, action = copy.deepcopy(rng.choice([rng.choice(ODD_VALUES), other[other_key]])), rng.random()
    if action < 0.15:
        del node[key]
    else:
        node[rng.choice(KEYS) if action < 0.4 and isinstance(node, dict) else key] = value
    return json.dumps(document).encode()


def test_mutated_files_give_results_or_refusals(tmp_path):
    ran = 0
    for seed in range(MUTATIONS):
        rng, path = random.Random(seed), tmp_path / ("m.json" if seed % 5 else "m.toml")
        text = bytearray(mutate(rng) if seed % 5 else EVERY_KIND.encode())
        if not seed % 5:
            text[rng.randrange(len(text))] = rng.randrange(256)
        path.write_bytes(text)
        try:
            job.run(Request(path, measure=False))
            graph = read(path)
            if graph.inputs[0].name == "x" and graph.inputs[0].storage == "float32" and len(graph.inputs[0].shape) == 4:
                values = run(graph, X[:1])
                assert all(values[tensor.key].dtype == tensor.storage for tensor in graph.outputs), seed
                ran += 1
        except (FileError, RunError):
            continue
    assert 0 < ran < MUTATIONS
