"""A device's run as sentences and a table, for every format that people read."""

from __future__ import annotations

from typing import NamedTuple, get_args

from qinspect.model import judge
from qinspect.model.device import DeviceDifference, Verdict
from qinspect.model.inspection import Inspection
from qinspect.report.content.columns import Column, filled
from qinspect.wording import counted, listed, number, percent
from qinspect_kernels.histogram import Histogram

_VERDICTS = get_args(Verdict)


class DeviceRow(NamedTuple):
    name: str
    op: str
    found: DeviceDifference


def device_rows(inspection: Inspection) -> list[DeviceRow]:
    """Every tensor that was compared with the device's, in the order of computing."""
    rows = [DeviceRow(each.name, each.op, each.device) for each in inspection.tensors if each.device]
    rows += [DeviceRow(each.name, each.op, each.device) for each in inspection.float_tensors if each.device]
    return sorted(rows, key=lambda row: row.found.position)


def most_different(inspection: Inspection) -> list[DeviceRow]:
    """The tensors that differ at all: the wrong ones in order, and then by how much."""

    def order(row: DeviceRow) -> tuple[float, ...]:
        size = () if row.found.verdict == "wrong" else (-row.found.max_steps, -row.found.different)
        return _VERDICTS.index(row.found.verdict), *size

    return sorted((row for row in device_rows(inspection) if row.found.verdict != "exact"), key=order)


def device_verdict(inspection: Inspection) -> str:
    """One sentence on whether the device computes the model. Empty if none was compared."""
    run = inspection.device
    if run is None:
        return ""
    rows = device_rows(inspection)
    if not rows:
        return "No layer could be compared with the device's."
    wrong = [row.name for row in rows if row.found.verdict == "wrong"]
    if wrong:
        more = f", and again at {counted(len(wrong) - 1, 'later tensor')}" if wrong[1:] else ""
        return f"The device first goes wrong at {wrong[0]}{more}."
    if on_cpu := [row.name for row in rows if row.found.verdict == "cpu"]:
        return f"The device follows the file, but this CPU's runtime does not, from {on_cpu[0]}."
    outcome = "exact" if all(row.found.verdict == "exact" for row in rows) else "within rounding"
    return f"The device is {outcome} at {counted(run.compared, 'compared tensor')}."


def device_sentences(inspection: Inspection) -> list[str]:
    """What was compared, how the outputs fare, and what ran on the CPU."""
    run = inspection.device
    assert run is not None
    sentences = [f"Compared with {run.name}, on {counted(run.samples, 'sample')}. {device_verdict(inspection)}"]
    if worst := judge.worst_output(run.outputs):
        whose = "The untouched model's" if run.tapped_outputs else "Its"
        sentences.append(f"{whose} output {worst.name}, against the CPU's: {judge.describe(worst)}.")
    if run.on_cpu is not None:
        sentences.append(f"It left to the CPU: {listed(run.on_cpu)}." if run.on_cpu else "It left no layer to the CPU.")
    sentences += run.notes
    if run.unmatched:
        sentences.append(f"{counted(len(run.unmatched), 'dumped name')} matched no tensor: {listed(run.unmatched, 5)}.")
    return sentences


def bin_labels(histogram: Histogram) -> list[str]:
    """Each bin's difference in steps, such as "-1". A wide bin goes by the largest that it holds."""
    bounds = zip(histogram.edges[:-1] + 0.5, histogram.edges[1:] - 0.5, strict=True)
    return [f"{max(ends, key=abs):.0f}" for ends in bounds]


_COLUMNS = (
    Column("tensor", lambda row: row.name),
    Column("verdict", lambda row: row.found.verdict),
    Column("cause", lambda row: row.found.cause and row.found.cause.kind),
    Column("layers", lambda row: len(row.found.layers), number),
    Column("different", lambda row: row.found.different, percent),
    Column("steps", lambda row: row.found.max_steps, number),
    Column("allowed", lambda row: row.found.allowed_steps, number),
)


def device_columns(rows: list[DeviceRow]) -> list[Column]:
    return filled(_COLUMNS, rows)
