"""Takes the user's batches as they go by, and compares a device's layers and outputs on them."""

from __future__ import annotations

from pathlib import Path

from qinspect.analysis.measure.device.judging import LayerJudge
from qinspect.analysis.measure.device.witness import LiveDevice, Witness, open_witness
from qinspect.analysis.measure.outputs.compared import model_reader
from qinspect.analysis.measure.outputs.comparison import OutputComparison
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.analysis.study.study import Study
from qinspect.errors import RunError
from qinspect.inputs import Batch
from qinspect.model.device import DeviceDifference
from qinspect.model.graph import Values
from qinspect.model.measurements import DeviceRun
from qinspect.wording import counted, listed

_UNTOUCHED_EVERY = 4
"""The untouched model runs on the first batch and on every fourth after it, as each run doubles the device's time."""


class DeviceComparison:
    """A device's comparison over all batches.

    A device that refuses the model costs no other measurement: its error waits in `failure`.
    """

    def __init__(self, study: Study, plan: OutputPlan, device: str | None, dumps: Path | None) -> None:
        self.failure: RunError | None = None
        self._study = study
        self._device = device
        self._dumps = dumps
        self._read = model_reader(study)
        self._outputs = OutputComparison(plan)
        self._tapped_outputs = OutputComparison(plan)
        self._witness: Witness | None = None
        self._judge: LayerJudge | None = None
        self._missing: list[str] = []
        self._batches = 0
        self._samples = 0
        self._samples_left_out = 0

    def add(self, batch: Batch, on_cpu: Values) -> None:
        """Compare the device on one batch. `on_cpu` holds the real values of the CPU's outputs for the batch."""
        try:
            if self.failure is None:
                self._add(batch, on_cpu)
        except RunError as error:
            self.failure = error

    def _add(self, batch: Batch, on_cpu: Values) -> None:
        witness = self._witness = self._witness or open_witness(self._study, self._device, self._dumps, batch)
        tensors = witness.run(batch)
        if tensors is None:
            self._samples_left_out += batch.samples
            return
        if self._judge is None:
            self._judge = LayerJudge(self._study.engine, [each for each in witness.tensors if each.key in tensors])
            self._missing = [each.name for each in witness.tensors if each.key not in tensors]
        self._judge.add({**tensors, **batch.arrays}, self._samples)
        if not isinstance(witness, LiveDevice):
            self._outputs.update(batch, self._read(tensors), on_cpu)
        elif self._batches % _UNTOUCHED_EVERY == 0:
            self._outputs.update(batch, self._read(witness.run_untouched(batch)), on_cpu)
            self._tapped_outputs.update(batch, self._read(tensors), on_cpu)
        self._batches += 1
        self._samples += batch.samples

    def result(self) -> tuple[DeviceRun, dict[str, DeviceDifference], dict[str, DeviceDifference]]:
        """The run, the quantized tensors' differences by name, and the float tensors' by key."""
        witness = self._witness
        assert witness is not None and self._judge is not None
        found = dict(self._judge.results())
        notes = list(witness.notes)
        if self._missing:
            notes.append(f"The device did not give {counted(len(self._missing), 'tensor')}: {listed(self._missing)}.")
        if self._samples_left_out:
            notes.append(f"The dumps end early, which leaves {counted(self._samples_left_out, 'sample')} uncompared.")
        outputs = self._outputs.results()
        seen = {*(output.name for output in outputs), *(tensor.name for tensor in found)}
        graph = self._study.graph
        for output in graph.outputs:
            layer = graph.producer(output)
            if layer is not None and layer.kind == "identity" and layer.inputs[0] in found:
                seen.add(output.name)
        accounted_for = seen.union(self._missing)
        if skipped := [each.name for each in witness.tensors if each.name not in accounted_for]:
            notes.append(f"Not compared, as they hold indices or sorted values, or differ in size: {listed(skipped)}.")
        run = DeviceRun(
            name=witness.name,
            samples=self._samples,
            compared=len(found),
            on_cpu=witness.left_to_cpu() if isinstance(witness, LiveDevice) else None,
            outputs=outputs,
            tapped_outputs=self._tapped_outputs.results(),
            unmatched=tuple(witness.unmatched),
            unseen=tuple(output.name for output in graph.outputs if output.name not in seen),
            samples_left_out=self._samples_left_out,
            doubt=witness.doubt,
            notes=tuple(notes),
        )
        quantized = {tensor.name: each for tensor, each in found.items() if tensor.quantizer is not None}
        return run, quantized, {tensor.key: each for tensor, each in found.items() if tensor.quantizer is None}
