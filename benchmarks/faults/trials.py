"""One trial: plant a fault, measure its harm, and ask qinspect."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import qinspect
from benchmarks.faults.harm import RefusedError, Runtimes, format_of, worst_sqnr_db
from benchmarks.faults.sites import Fault
from benchmarks.faults.subjects import Subject

HARMFUL_DB = 6
"""Under this, an output's error is more than half as large as the output."""
HARMLESS_LOSS_DB = 1


@dataclass(frozen=True)
class Verdict:
    """What `check` makes of a model."""

    passed: bool
    first_tensor: str | None
    summary: str


@dataclass(frozen=True)
class Trial:
    id: str
    model: str
    fault: Fault
    sqnr_db: float | None
    """None if the runtime refused the model."""
    healthy_sqnr_db: float
    verdict: Verdict

    @property
    def refused(self) -> bool:
        return self.sqnr_db is None

    @property
    def harmful(self) -> bool:
        return self.sqnr_db is not None and self.sqnr_db < HARMFUL_DB

    @property
    def harmless(self) -> bool:
        return self.sqnr_db is not None and self.sqnr_db >= self.healthy_sqnr_db - HARMLESS_LOSS_DB

    @property
    def named(self) -> bool:
        return self.verdict.first_tensor in self.fault.own_tensors

    def __str__(self) -> str:
        harm = "refused" if self.refused else f"{self.sqnr_db:.1f} dB"
        return f"{self.id}: {self.fault.description} ({harm}) -> {self.verdict.summary}"


class Bench:
    """The trials on one working model. Harm is kept in `cache`, under the fault's seed, id and checksum."""

    def __init__(self, name: str, subject: Subject, runtimes: Runtimes, cache: Path) -> None:
        self.name, self.subject, self.runtimes, self.cache = name, subject, runtimes, cache
        self.expected = runtimes.run(subject.reference, subject.inputs)
        self.healthy_sqnr_db = self._sqnr_db(subject.model)

    def trial(self, seed: int, number: int, folder: Path) -> Trial:
        """The outcome of this model's fault with that number. The damaged model is left in the folder."""
        id = f"{self.name}-{number}"
        damaged = folder / f"{id}{self.subject.model.suffix}"
        random = np.random.default_rng([seed, zlib.crc32(self.name.encode()), number])
        fault = format_of(damaged).plant(self.subject.model, damaged, random)
        return Trial(id, self.name, fault, self._harm(seed, damaged), self.healthy_sqnr_db, self.check(damaged))

    def check(self, model: Path) -> Verdict:
        inputs = None if model.suffix == ".gguf" else self.subject.inputs
        try:
            inspection = qinspect.inspect(model, self.subject.reference, inputs)
        except qinspect.QinspectError as error:
            return Verdict(False, None, f"could not check: {error}")
        if not inspection.findings:
            return Verdict(inspection.passed, None, inspection.coverage.failure or "no finding")
        first = inspection.findings[0]
        tensor = first.tensors[0] if first.tensors else None
        return Verdict(inspection.passed, tensor, f"{first.severity} {first.rule}: {tensor}")

    def _sqnr_db(self, model: Path) -> float:
        return worst_sqnr_db(self.runtimes.run(model, self.subject.inputs), self.expected, self.subject.logits)

    def _harm(self, seed: int, damaged: Path) -> float | None:
        checksum = zlib.crc32(self.subject.inputs.read_bytes())
        for file in sorted(damaged.parent.glob(f"{damaged.stem}.*")):
            checksum = zlib.crc32(file.read_bytes(), checksum)
        record = self.cache / f"{seed}-{damaged.stem}-{checksum:08x}.json"
        if not record.exists():
            try:
                sqnr_db = self._sqnr_db(damaged)
            except RefusedError:
                sqnr_db = None
            record.write_text(json.dumps(sqnr_db))
        return json.loads(record.read_text())
