"""The step of an inspection that runs the samples: plainly, as deployed, with saturation, and for speed."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import TYPE_CHECKING

from qinspect.analysis.jobs.messages import (
    DeployedRun,
    DeviceCompared,
    InputsMeasured,
    MeasureSpec,
    SamplesRun,
    SaturationMeasured,
    SpeedMeasured,
)
from qinspect.analysis.jobs.sender import Sender
from qinspect.analysis.study.study import Study
from qinspect.errors import RunError

if TYPE_CHECKING:
    from qinspect.analysis.measure.activations.runner import Runner
    from qinspect.analysis.measure.device.comparison import DeviceComparison
    from qinspect.analysis.measure.outputs.plan import OutputPlan
    from qinspect.analysis.measure.speed import Timer
    from qinspect.inputs import Batch
    from qinspect.model.graph import Values
    from qinspect.model.speed import Speed


def send_inputs(
    sender: Sender, study: Study, runner: Runner, plan: OutputPlan, batches: Iterator[Batch], spec: MeasureSpec
) -> None:
    from qinspect.analysis.measure.deployed import DeployedRunner
    from qinspect.analysis.measure.saturation import first_batches, measure_saturation
    from qinspect.analysis.measure.speed import Timer, measure_kernels

    first = first_batches(batches)
    batches = chain(first, batches)
    expected: list[Values | None] = []
    tally = runner.new_tally(plan)
    deployed = DeployedRunner(study)
    device = _device_comparison(study, plan, spec)

    def tick() -> None:
        sender.progress(SamplesRun(tally.samples))
        if sender.is_due:
            sender.send(InputsMeasured(tally.result(), runner.runtime))

    if spec.scheduler is None:
        for run in runner.run(batches, tally):
            deployed.add(run)
            if device is not None:
                device.add(run.batch, run.got)
            if len(expected) < len(first):
                expected.append(run.expected)
            if deployed.is_full:
                if not deployed.is_loaded:
                    sender.send(InputsMeasured(tally.result(), runner.runtime))
                deployed.run_waiting(tally.deployed)
            tick()
    else:
        from qinspect.analysis.measure.activations.cluster import tallies

        for share in tallies(study.spec, plan, batches, spec.scheduler):
            tally.merge(share)
            tick()
        expected = [runner.float_run(batch) for batch in first if study.reference]
    runner.close()
    sender.send(InputsMeasured(tally.result(), runner.runtime))
    if device is not None and device.failure is None:
        sender.send(DeviceCompared(*device.result()))
    # A runtime loads a model on one core, so a second thread prepares and takes the later measurements meanwhile.
    beside = ThreadPoolExecutor(1)
    saturation = beside.submit(measure_saturation, study, plan, first, list(filter(None, expected)))
    kernels = beside.submit(measure_kernels, study.engine, first[0], runner.first_shapes)
    beside.shutdown(wait=False)
    sender.begin("running as deployed")
    deployed.run_waiting(tally.deployed)
    sender.send(DeployedRun(tally.deployed.against_reference.results(), tally.deployed.against_plain.results()))
    del deployed  # its session is not needed while others are open
    sender.begin("measuring saturation")
    with ThreadPoolExecutor(1) as loader:
        timer = loader.submit(Timer, study, first[0]) if spec.timed else None
        if found := saturation.result():
            sender.send(SaturationMeasured(found))
    _send_speed(sender, kernels, timer)
    if device is not None and device.failure is not None:
        raise device.failure


def _device_comparison(study: Study, plan: OutputPlan, spec: MeasureSpec) -> DeviceComparison | None:
    if spec.device is None and spec.dumps is None:
        return None
    from qinspect.analysis.measure.device.comparison import DeviceComparison

    return DeviceComparison(study, plan, spec.device, spec.dumps)


def _send_speed(sender: Sender, kernels: Future[Speed | None], timer: Future[Timer] | None) -> None:
    """Send the kernels, with times if the runtime has kernels to time. Timing starts once no other thread works."""
    sender.begin("measuring speed")
    speed = None
    try:
        speed = kernels.result()
        sender.send(SpeedMeasured(timer.result().with_times(speed) if speed and timer else speed))
    except RunError as error:
        sender.send(SpeedMeasured(speed, f"{'latency' if speed else 'speed'} not measured: {error}"))
