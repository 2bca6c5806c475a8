"""Every name that the manual has shown in a release. Users' programs rely on them, so none may move or go."""

import inspect
import subprocess
import sys
from pkgutil import resolve_name

import pytest

NAMES = {
    "qinspect": "inspect fix Job Job.cancel Request Preprocessing Thresholds QinspectError Inspection TensorResult",
    "qinspect.analysis.whatif": "Settings Draft Draft.set Draft.undo preview check save",
    "qinspect.formats": "read",
    "qinspect.report.document": "load_report",
    "qinspect.report.export": "write_report",
    "qinspect.rules": "proved_intervals",
    "qinspect.rules.registry": "BROKEN Hit rule",
    "qinspect.rules.subject": "Subject Evidence",
    "qinspect.testing": "assert_passes",
    "qinspect_kernels": "fake_quantize quantize dequantize apply dynamic_grid InvalidRangeError AffineGrid RangeGrid "
    "NUMBER_TYPES Meter CodeMeter PairMeter Distance compare inner_product convolution pack_weights requantize "
    "minimum maximum select scale",
    "qinspect_kernels.compiling": "kernel input_of array_of",
    "qinspect_kernels.formulas": "codes_of reals_of outputs_of sqnr_db STEPS scheme_of",
    "qinspect_kernels.number_types": "Array",
}

PARAMETERS = {
    "qinspect:inspect": "model reference inputs strict",
    "qinspect:fix": "model output reference inputs budget",
    "qinspect:Request": "model reference inputs strict target max_samples preprocessing thresholds resolver rank score "
    "scheduler timeout_s measure",
    "qinspect:Preprocessing": "mean std channel_order",
    "qinspect:Thresholds": "min_sqnr max_clipped min_cosine",
    "qinspect.analysis.whatif:Settings": "calibrator limits low_factor high_factor bits symmetric per_channel rounding",
    "qinspect.testing:assert_passes": "model reference inputs",
    "qinspect_kernels:AffineGrid": "scale zero_point dtype block rounding saturate",
    "qinspect_kernels:RangeGrid": "input_low input_high output_low output_high levels",
}


@pytest.mark.parametrize("module", NAMES)
def test_each_name_is_where_the_manual_shows_it(module):
    for name in NAMES[module].split():
        assert resolve_name(f"{module}:{name}") is not None


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters_keep_their_names_and_order(name):
    shown = PARAMETERS[name].split()
    assert list(inspect.signature(resolve_name(name)).parameters)[: len(shown)] == shown


def test_the_schema_prints_as_a_module():
    printed = subprocess.run([sys.executable, "-m", "qinspect.report.schema"], capture_output=True, check=True)
    assert b"schema_version" in printed.stdout


def test_results_keep_the_fields_that_the_manual_shows(tmp_path):
    import qinspect

    *_, last = qinspect.Job(qinspect.Request("sample:digits-cnn-broken"))
    assert (last.stage, last.done, last.total) == ("done", 1, 1)
    finding = last.inspection.findings[0]
    assert (finding.severity, finding.rule, finding.channels) == ("error", "degenerate-range", (7,))
    assert last.inspection.coverage.failure is None

    repair = qinspect.fix("sample:digits-cnn-broken", tmp_path / "fixed.onnx", budget=0)
    change = repair.changes[0]
    assert change.action == "mend" and change.tensors and change.what and change.why
    assert repair.passed and repair.output and not repair.left
    assert repair.before.outputs[0].cosine < repair.after.outputs[0].cosine
