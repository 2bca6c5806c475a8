import os
import random

from qinspect.analysis.jobs.job import run
from qinspect.errors import FileError
from qinspect.formats import read
from qinspect.model.request import Request
from tests.tflite.models import blockwise, cnn

MUTATIONS = int(os.environ.get("QINSPECT_MUTATIONS", 200))
ODD_WORDS = [0, 1, 2, 3, 4, 7, 64, 0x7FC00000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFE, 0xFFFFFFFF]


def mutate(original, rng):
    data = bytearray(original)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) - 4)
        if rng.random() < 0.5:
            data[at] = rng.randrange(256)
        else:
            data[at // 4 * 4 : at // 4 * 4 + 4] = rng.choice(ODD_WORDS).to_bytes(4, "little")
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


def check_mutants(originals, folder):
    refused = 0
    for seed in range(MUTATIONS):
        rng, path = random.Random(seed), folder / f"{seed}.tflite"
        path.write_bytes(mutate(rng.choice(originals).read_bytes(), rng))
        try:
            assert run(Request(path, measure=False)).tensors
        except FileError:
            refused += 1
        else:
            constants = [tensor for tensor in read(path).tensors if tensor.is_constant]
            assert all(tensor.load().shape == tensor.static_shape for tensor in constants), seed
    assert 0 < refused < MUTATIONS


def test_mutated_files_give_results_or_refusals(tmp_path):
    check_mutants([cnn(tmp_path / "cnn.tflite"), blockwise(tmp_path / "blocks.tflite")[0]], tmp_path)


def test_mutated_converter_files_give_results_or_refusals(tmp_path, shared):
    names = ("aeq_two_signatures_a8w8", "tflm_mnist_lstm_int8")
    check_mutants(
        [*sorted(shared.glob("cases/*.tflite")), *(shared / f"corpus/tflite/{name}.tflite" for name in names)], tmp_path
    )
