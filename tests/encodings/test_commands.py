import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import qinspect
from qinspect import formats
from qinspect.analysis import whatif
from qinspect.analysis.jobs.candidates import CandidateSearch
from qinspect.analysis.tune.calibration import covering
from qinspect.errors import FileError
from qinspect.gate.config import CheckSettings
from qinspect.model.edits import Edit
from qinspect.model.repair import Repair
from qinspect.model.request import Request
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.encodings.files import KINDS, RANGES, VERSIONS, X, network, run, saved, text_of

CLIPPING = RANGES | {"y": (-0.2, 0.2)}


def sqnr_db(model):
    expected, actual = run(network())[0], run(model)[0]
    return 10 * np.log10(np.square(expected).sum() / np.square(expected - actual).sum())


@pytest.mark.parametrize("kind", ["tensorrt", "onnxruntime", "1.0.0"])
def test_fix_writes_the_same_kind_of_file_and_it_is_better(kind, tmp_path):
    model, file = saved(tmp_path, text_of(kind, CLIPPING))
    qinspect.fix(model, tmp_path / "fixed.bin", inputs=X, encodings=file)
    before, after = (formats.read(model, each) for each in (file, tmp_path / "fixed.bin"))
    assert type(after.document) is type(before.document)
    assert sqnr_db(before.source.model) < 5 and sqnr_db(after.source.model) > 20
    assert {path.name for path in tmp_path.iterdir()} == {"float.onnx", "parameters.bin", "fixed.bin"}


@pytest.mark.parametrize("kind", KINDS)
def test_an_edit_is_read_back_and_all_else_stays(kind, tmp_path):
    text = "\ufeff" + text_of(kind).replace("\n", "\r\n")
    graph = formats.read(*saved(tmp_path, text))
    old = graph.quantized["y"].quantizer
    new = covering(-1, 3, old.dtype, symmetric=graph.meant_for == "tensorrt")
    formats.write(graph, [Edit("y", new)], tmp_path / "copy")
    copy = formats.read_copy(graph, tmp_path / "copy").quantized["y"].quantizer
    assert (copy.scale, copy.zero_point) == (pytest.approx(new.scale), new.zero_point)
    written = (tmp_path / "copy").read_bytes().decode()
    assert written.startswith(text[: text.index('"y"' if "{" in text else "\ny")])
    formats.write(graph, [], tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == text.encode()


@pytest.mark.parametrize("version", VERSIONS)
def test_aimet_takes_wider_codes_and_floats(version, tmp_path):
    graph = formats.read(*saved(tmp_path, text_of(version)))
    wide = covering(-1, 3, NUMBER_TYPES["uint16"], symmetric=False)
    formats.write(graph, [Edit("y", wide), Edit("x", None)], tmp_path / "copy")
    copy = formats.read_copy(graph, tmp_path / "copy")
    assert copy.quantized["y"].quantizer.type_name == "uint16" and "x" not in copy.quantized


@pytest.mark.parametrize(("name", "cause"), [("y", "only one symmetric int8"), ("conv.w", "the runtime chooses")])
def test_what_a_cache_cannot_state_is_refused(name, cause, tmp_path):
    graph = formats.read(*saved(tmp_path, text_of("tensorrt")))
    with pytest.raises(FileError, match=cause):
        formats.write(graph, [Edit(name, covering(-1, 1, NUMBER_TYPES["int16"], symmetric=True))], tmp_path / "copy")


def test_ranking_and_what_if(tmp_path):
    model, file = saved(tmp_path, text_of("tensorrt", CLIPPING))
    inspection = qinspect.inspect(model, inputs=X, encodings=file, rank=True)
    assert inspection.target == "tensorrt"
    worst = inspection.tensors[0]
    assert worst.name == "y" and str(file) in inspection.provenance.files
    assert inspection.outputs[0].sqnr_db < 5
    draft = whatif.Draft()
    draft.set(worst, whatif.Settings(calibrator="min-max"))
    request = Request(model, inputs=X, encodings=file)
    whatif.save(request, draft, tmp_path / "qdq.onnx")
    exact_db = sqnr_db(onnx.load(tmp_path / "qdq.onnx"))  # TensorRT will not saturate as this CPU's kernels may
    assert exact_db > 25
    assert whatif.check(request, draft).outputs[0].sqnr_db == pytest.approx(exact_db, abs=0.1)
    with pytest.raises(FileError, match="input files"):
        whatif.save(request, draft, file)


@pytest.mark.parametrize("is_external", [False, True])
def test_openvino_runs_the_quantized_model(is_external, tmp_path):
    pytest.importorskip("openvino")
    model, file = saved(tmp_path, text_of("tensorrt", CLIPPING))
    onnx.save(network(), model, save_as_external_data=is_external, size_threshold=0)
    inspection = qinspect.inspect(model, inputs=X, encodings=file, device="openvino")
    compared = {tensor.name for tensor in inspection.tensors if tensor.device is not None}
    assert {"x", "y"} <= compared
    mismatches = [finding.message for finding in inspection.findings if finding.rule == "device-mismatch"]
    assert all("as x86 without VNNI does" in message for message in mismatches)  # which this CPU may be


@pytest.mark.parametrize("kind", ["tensorrt", "table", "onnxruntime"])
@pytest.mark.parametrize("limits", [(-3.4e38, 0.0), (-np.inf, 0.0), (0.0, 0.0), (np.nan, np.nan)])
def test_a_calibration_alone_fails_only_on_nan(kind, limits, tmp_path):
    """A working transformer's mask has such ranges, and only the model shows that it is not rounded."""
    inspection = qinspect.inspect(saved(tmp_path, text_of(kind, RANGES | {"mask": limits}))[1])
    assert inspection.passed != np.isnan(limits[0])
    assert not limits[0] or any("mask" in finding.tensors for finding in inspection.findings)


def test_a_huge_range_fails_where_the_tensor_is_known_to_be_rounded(tmp_path):
    huge = RANGES | {"x": (-3e38, 0.0)}
    model, file = saved(tmp_path, text_of("tensorrt", huge))
    assert not qinspect.inspect(model, encodings=file).passed
    assert not qinspect.inspect(saved(tmp_path, text_of("1.0.0", huge))[1]).passed


def test_diff_compares_two_files_on_their_model(tmp_path):
    saved(tmp_path, text_of("tensorrt"))
    (tmp_path / "new.cache").write_text(text_of("tensorrt", CLIPPING))
    np.save(tmp_path / "x.npy", X)
    words = [
        "diff",
        "parameters.bin",
        "new.cache",
        "--reference",
        "float.onnx",
        "--inputs",
        "x.npy",
        "--format",
        "json",
    ]
    done = subprocess.run([sys.executable, "-m", "qinspect", *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "output-mismatch" in json.dumps(json.loads(done.stdout))


def test_a_cache_alone_is_mended_by_leaving_a_tensor_in_float(tmp_path):
    _, file = saved(tmp_path, text_of("tensorrt", RANGES | {"y": (0.0, 0.0)}))
    qinspect.fix(file, tmp_path / "fixed.cache")
    assert (tmp_path / "fixed.cache").read_text().splitlines() == file.read_text().splitlines()[:-1]


def test_a_layer_is_extracted_with_its_quantizers(tmp_path):
    model, file = saved(tmp_path, text_of("tensorrt"))
    words = ["extract", model, "y", "--encodings", file, "-o", tmp_path / "layer"]
    subprocess.run([sys.executable, "-m", "qinspect", *words], check=True)
    assert "dense.w" in formats.read(next((tmp_path / "layer").glob("*.onnx"))).quantized


def test_a_candidate_repair_is_saved_as_encodings(tmp_path):
    model, file = saved(tmp_path, text_of("2.0.0", CLIPPING))
    search = CandidateSearch(Request(model, inputs=X, encodings=file))
    *_, repair = (each for each in search if isinstance(each, Repair))
    search.save([each.is_chosen for each in repair.candidates].index(True), tmp_path / "fixed.encodings")
    search.close()
    assert sqnr_db(formats.read(model, tmp_path / "fixed.encodings").source.model) > 20


def test_the_settings_apply_only_to_float_models(tmp_path):
    model, file = saved(tmp_path, text_of("tensorrt"))
    formats.write(formats.read(model, file), [], tmp_path / "qdq.onnx")
    settings = CheckSettings(encodings=str(file))
    assert [settings.apply_to(Request(each)).encodings for each in (model, tmp_path / "qdq.onnx")] == [str(file), None]
    with pytest.raises(FileError, match="quantized already"):
        formats.read(tmp_path / "qdq.onnx", file)
