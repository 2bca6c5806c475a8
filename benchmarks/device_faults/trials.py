"""Plants one fault, and scores what qinspect says of the dumps."""

import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

import qinspect
from benchmarks.device_faults.device import Arrays, Behaviour, Device
from benchmarks.device_faults.forms import CONTAINERS, VALUES, Form
from benchmarks.device_faults.products import FAULTS
from benchmarks.device_faults.subjects import Subject

HEALTHY = "healthy"
_DRAWS = 12
"""How many layers and ways are drawn before a cause counts as changing nothing in a model."""


@dataclass(frozen=True)
class Trial:
    name: str
    cause: str
    noisy: bool
    every: int
    form: Form


@dataclass(frozen=True)
class Score:
    trial: Trial
    right_layer: bool
    """For a healthy device, whether there is no finding."""
    right_cause: bool
    others_blamed: bool
    remark: str


def trials_of(model: str, seed: int) -> Iterator[Trial]:
    """Each cause and none, exact and noisy, with every tensor and with every fifth. The containers take turns."""
    draws = random.Random(f"{seed} {model}")
    for number, (cause, noisy, every) in enumerate(product((HEALTHY, *FAULTS), (False, True), (1, 5))):
        container = CONTAINERS[(seed + number) % len(CONTAINERS)]
        form = Form(container, draws.choice(VALUES), draws.random() < 0.5, draws.random() < 0.5)
        yield Trial(f"{model}-{number}", cause, noisy, every, form)


def run(trial: Trial, subject: Subject, seed: int, keep: Path | None) -> Score | None:
    """The trial's score, or None if no fault of its cause that was drawn changes a dumped value."""
    draws, device = random.Random(f"{seed} {trial.name}"), subject.device
    dumped = list(device.tensors)[draws.randrange(trial.every) :: trial.every]

    def dump(faults: dict[str, str]) -> list[Arrays]:
        runs = (device.run(sample, Behaviour(trial.noisy, faults)) for sample in subject.samples)
        return [{name: codes[name] for name in dumped} for codes in runs]

    healthy = dump({})
    if trial.cause == HEALTHY:
        return _score(trial, _inspect(trial, subject, healthy, keep), device, [], "")
    for _ in range(_DRAWS):
        fault = draws.choice(FAULTS[trial.cause])
        site = draws.choice(device.sites(fault))
        if not _changes_its_layer(subject, trial, site, fault):
            continue
        faulty = dump({site: fault})
        if any(_steps_apart(faulty, healthy, name).any() for name in dumped):
            ends = _stretch_ends(device, site, dumped)
            steps = _steps_apart(faulty, healthy, ends[0])
            planted = f"{fault} in {site[:60]} moves {np.mean(steps > 0):.2%} by up to {steps.max()} steps"
            return _score(trial, _inspect(trial, subject, faulty, keep), device, ends, planted)
    return None


def _changes_its_layer(subject: Subject, trial: Trial, site: str, fault: str) -> bool:
    """Whether the fault does more than NumPy's right arithmetic, which may round a tie otherwise than the runtime."""
    if fault == "no-bias" and "Add" in site:
        return True
    right, wrong = (
        [subject.device.run(sample, Behaviour(trial.noisy, {site: way})) for sample in subject.samples]
        for way in ("", fault)
    )
    return bool(_steps_apart(right, wrong, site).any())


def _steps_apart(runs: list[Arrays], others: list[Arrays], name: str) -> np.ndarray:
    return np.abs([run[name].astype(int) - other[name] for run, other in zip(runs, others, strict=True)])


def _stretch_ends(device: Device, site: str, dumped: list[str]) -> list[str]:
    """The dumped tensors that the fault reaches through no other dumped tensor."""
    reached = [site]
    for name, tensor in device.tensors.items():
        if tensor.sources & (set(reached) - set(dumped)):
            reached.append(name)
    return [name for name in reached if name in dumped]


def _inspect(trial: Trial, subject: Subject, runs: list[Arrays], keep: Path | None) -> qinspect.Inspection:
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep / trial.name if keep else Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "inputs.npz", **subject.inputs)
        dumps = trial.form.write(subject.device, runs, folder)
        return qinspect.inspect(subject.model, inputs=folder / "inputs.npz", dumps=dumps)


def _score(trial: Trial, inspection: qinspect.Inspection, device: Device, ends: list[str], planted: str) -> Score:
    if inspection.coverage.failure:
        return Score(trial, False, False, False, f"{planted}: {inspection.coverage.failure}")
    findings = [finding for finding in inspection.findings if finding.rule.startswith("device-")]
    blamed = [name for finding in findings if finding.rule == "device-mismatch" for name in finding.tensors[:1]]
    right = {alias for name in ends for alias in device.tensors[name].names}
    others_blamed = bool(set(blamed) - right)
    if not findings:
        return Score(trial, trial.cause == HEALTHY, trial.cause == HEALTHY, False, f"{planted}: no finding")
    first = findings[0]
    named = first.tensors[0] if first.tensors else None
    causes = {t.name: t.device.cause.kind for t in inspection.tensors if t.device and t.device.cause}
    cause = "rounding" if causes.get(named) == "truncation" else causes.get(named)
    remark = f"{planted}: {first.rule} in {str(named)[:60]}, {cause}, {len(blamed)} blamed: {first.message[:300]}"
    return Score(trial, named in right, named in right and cause == trial.cause, others_blamed, remark)
