"""Takes damaged models through a whole job and its reports, in one process under a cap on memory and time."""

import faulthandler
import json
import random
import resource
import shutil
import tomllib
import traceback
from collections import Counter
from types import SimpleNamespace

import numpy as np

import qinspect
from qinspect import formats
from qinspect.analysis.jobs import child
from qinspect.errors import QinspectError, RunError
from qinspect_samples import samples

MOST_BYTES, MOST_SECONDS = 4 << 30, 120


def outcomes(kind, seeds, folder, measure):
    """How often each outcome came, and the faults by seed. A runtime may crash; our own code may not."""
    counts, faults, left = Counter(), {}, list(seeds)
    while left:
        with child.Child(_Work(kind, left, folder, measure)) as worker:
            try:
                for outcome, fault in worker.messages(None, MOST_SECONDS):
                    counts[outcome] += 1
                    faults |= {left[0]: fault} if fault else {}
                    left = left[1:]
            except RunError as error:
                frames = (folder / "crash.txt").read_text().partition("Current thread")[2].splitlines()[1:4]
                counts["crashed"] += 1
                if not measure or not any("engines" in frame for frame in frames):
                    faults[left[0]] = f"{error} {frames}"
                left = left[1:]
    return counts, faults


class _SameProcess:
    """Stands in for the job's child, whose start would take longer than a mutant does."""

    def __init__(self, assignment):
        self._assignment = assignment

    def messages(self, answer, timeout_s):
        told = []
        link = SimpleNamespace(tell=told.append, ask=answer)
        try:
            self._assignment.run(link)
        except MemoryError:
            raise RunError("not enough memory") from None
        return told

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class _Work:
    def __init__(self, *arguments):
        self._arguments = arguments

    def run(self, link):
        _work(link, *self._arguments)


def _work(link, kind, seeds, folder, measure):
    faulthandler.enable((folder / "crash.txt").open("w"))
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    child.Child = _SameProcess
    originals = folder / "originals"
    shutil.rmtree(originals, ignore_errors=True)
    originals.mkdir()
    models, mutate = _ALL_KINDS[kind](originals)
    data = {model: _data(model) if measure else {} for model in models}
    for seed in seeds:
        rng = random.Random(seed)
        model = rng.choice(models)
        mutant = originals / f"mutant{model.suffix}"
        mutant.write_bytes(mutate(model, mutant, rng))
        link.tell(_try(mutant, data[model]))


def _try(mutant, data):
    from qinspect.report.document import to_json
    from qinspect.report.writers.style import Style
    from qinspect.report.writers.text import report_text

    try:
        inspection = qinspect.inspect(mutant, measure=bool(data), **data)
        assert to_json(inspection) and report_text(inspection, Style(), verbose=True)
    except QinspectError:
        return "refused", None
    except Exception:
        return "fault", traceback.format_exc(-3)
    return "not run" if inspection.coverage.failure else "result", None


def _data(model):
    for sample in samples().values():
        if sample.model == model:
            return {"reference": sample.reference, "inputs": sample.inputs, "max_samples": 2}
    shapes = [[size.exact or 1 for size in tensor.shape] for tensor in formats.read(model).inputs]
    return {"inputs": [tuple(np.random.default_rng(0).random(shape, "f4") for shape in shapes)]}


def _onnx(folder):
    from tests.robustness.onnx_seeds import mutate_field, write_seeds
    from tests.tflite.test_mutations import mutate as mutate_bytes

    def mutate(model, mutant, rng):
        return rng.choice([mutate_bytes, mutate_field, mutate_field])(model.read_bytes(), rng)

    return write_seeds(folder), mutate


def _openvino(folder):
    from tests.openvino.test_bad_files import mutate as mutate_text

    def mutate(model, mutant, rng):
        mutant.with_suffix(".bin").unlink(missing_ok=True)  # the last one may still be mapped
        shutil.copyfile(model.with_suffix(".bin"), mutant.with_suffix(".bin"))
        return mutate_text(model.read_text(), rng).encode()

    return [sample.model for sample in samples().values() if sample.model.suffix == ".xml"], mutate


def _tflite(folder):
    from tests.tflite.models import blockwise, cnn
    from tests.tflite.test_mutations import mutate

    models = [cnn(folder / "cnn.tflite"), blockwise(folder / "blocks.tflite")[0]]
    return models, lambda model, mutant, rng: mutate(model.read_bytes(), rng)


def _executorch(folder):
    from tests.executorch_format import programs
    from tests.tflite.test_mutations import mutate

    builders = (programs.convolution, programs.language_model, programs.without_delegate)
    models = [build(folder / f"{build.__name__}.pte") for build in builders]
    return models, lambda model, mutant, rng: mutate(model.read_bytes(), rng)


def _layers(folder):
    from tests.layers.files import EVERY_KIND
    from tests.layers.test_mutations import mutate

    model = folder / "layers.json"
    model.write_text(json.dumps(tomllib.loads(EVERY_KIND)))
    return [model], lambda model, mutant, rng: mutate(rng)


KINDS = {"onnx": _onnx, "openvino": _openvino, "tflite": _tflite, "layers": _layers}
"""The formats that can be run."""
_ALL_KINDS = KINDS | {"executorch": _executorch}
