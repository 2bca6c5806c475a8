"""The candidates for a TFLite model include the one with its weights rounded anew, even if `fix` has no need of it."""

import qinspect
from qinspect.analysis.study.opening import RequestedStudy
from qinspect.analysis.tune.repair.exploring import explore
from tests.rebuild.test_fix import latencies, options_for  # noqa: F401
from tests.tflite.test_retuning import error, pytestmark  # noqa: F401
from tests.tflite.twins import pictures, twins


def test_a_retuned_model_is_a_candidate(tmp_path, monkeypatch):
    monkeypatch.setattr("qinspect.analysis.tune.repair.offers._wants_rebuild", lambda *_: False)
    model, reference = twins(tmp_path, "int8")
    study = RequestedStudy(qinspect.Request(model, reference, pictures(32, 1)))
    *_, repair = explore(study, options_for(model, "litert"), tmp_path / "shelf")
    index = [candidate.name for candidate in repair.candidates].index("rebuilt")
    assert error(tmp_path / "shelf" / str(index) / model.name, reference) < error(model, reference) / 2
