import json
import math
import sys

import jsonschema
import numpy as np
import pytest

from qinspect import QinspectError, fix
from qinspect.cli import main
from qinspect.report.document import load_report, to_json
from qinspect.report.schema import schema
from tests.gate.models import write_model
from tests.report import made


@pytest.fixture
def qinspect(tmp_path, monkeypatch, capsys):
    """Runs the command line in a folder of models, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qinspect.cli._prepare_process", lambda: None)
    for name, scale in {"good": 0.05, "coarse": 1.0, "suspect": -0.05, "bad": math.nan}.items():
        write_model(tmp_path / f"{name}.onnx", scale)
    write_model(tmp_path / "float.onnx", quantized=False)
    np.save("x.npy", np.random.default_rng(0).standard_normal((64, 8), np.float32))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["qinspect", *line.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "status", "shown"),
    [
        ("check good.onnx", 0, "1 quantized tensor, not run on any inputs"),
        ("check suspect.onnx", 0, "warning negative-scale: x"),
        ("check suspect.onnx --strict", 1, "Failed: 1 warning"),
        ("check bad.onnx good.onnx", 1, "error non-finite-range: x"),
        ("check bad.onnx --ignore non-finite-range:x", 0, "ignore 1 finding"),
        ("check bad.onnx --select negative-scale,sentinel-range", 0, "Passed"),
        ("check good.onnx --min-sqnr 20", 1, "could not be checked"),
        ("check .", 1, "float.onnx: skipped"),
        ("check bad.onnx absent.onnx", 2, "error non-finite-range"),
        ("check bad.onnx --format SARIF", 1, '"ruleId": "non-finite-range"'),
        ("check bad.onnx --format junit", 1, "<failure "),
        ("check bad.onnx --format github", 1, "::error file=bad.onnx,"),
        ("diff good.onnx coarse.onnx", 0, "scale 0.05 -> 1"),
        ("diff good.onnx bad.onnx", 1, "New findings"),
        ("diff bad.onnx good.onnx", 0, "Resolved findings"),
        ("diff good.onnx coarse.onnx --format json", 0, '"unchanged":0'),
        ("rule", 0, "sentinel-range"),
        ("rule Sentinel_Range", 0, "Remedy"),
        ("samples", 0, "sample:digits-cnn-broken"),
        ("--version", 0, "qinspect "),
    ],
)
def test_results_go_to_stdout(qinspect, line, status, shown):
    code, out, _ = qinspect(line)
    assert code == status and shown in out and "\x1b" not in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "use `qinspect report MODEL -o report.html` or `qinspect check MODEL`"),
        ("good.onnx --strict", "needs a terminal"),
        ("chek good.onnx", "No such command 'chek'"),
        ("check float.onnx", "float.onnx: nothing in it is quantized"),
        ("check good.onnx --target tensorrrt", "did you mean 'tensorrt'"),
        ("check good.onnx --mean 1;2", "--mean"),
        ("check good.onnx --baseline absent.json", "absent.json: there is no such baseline"),
        ("check good.onnx --write-baseline good.onnx", "good.onnx: "),
        ("report good.onnx -o r.docx", "must end in one of .html, "),
        ("report good.onnx -o absent/r.html", "there is no folder absent"),
        ("fix bad.onnx -o f.onnx --rank", "No such option"),
        ("fix bad.onnx -o f.onnx --strict", "No such option"),
        ("fix bad.onnx -o f.onnx --scheduler x", "No such option"),
        ("fix good.onnx -o f.onnx --min-cosine 0.9", "need --inputs"),
        ("fix bad.onnx -o f.onnx --max-kl 0.1", "need --inputs"),
        ("fix good.onnx -o f.onnx --min-agreement 0.9", "need --inputs"),
        ("rule sentinel", "did you mean 'sentinel-range'"),
    ],
)
def test_what_cannot_be_done_exits_2_with_the_cause(qinspect, line, message):
    code, _, errors = qinspect(line)
    assert code == 2 and message in errors and "Traceback" not in errors


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("check good.onnx --score sqnr", "--score has no effect without --rank"),
        ("check good.onnx --mean 1 --max-samples 2", "--max-samples, --mean have no effect without --inputs"),
        ("check good.onnx --timeout 5", "--timeout has no effect without --inputs or --reference"),
        ("check good.onnx --scheduler x", "--scheduler has no effect on one model"),
        ("report good.onnx --reference good.onnx --scheduler x", "--scheduler has no effect without --inputs"),
        ("report good.onnx --max-samples 1", "--max-samples has no effect without --inputs"),
        ("check . --ignore *:x --tolerance-db 0", "--tolerance-db has no effect without a baseline"),
        ("check good.onnx --baseline a.json --write-baseline b.json", "--baseline has no effect with --write-baseline"),
        ("check good.onnx --format json -v", "--verbose has no effect unless"),
        ("report r.json -o r.md --all-histograms", "--all-histograms has no effect without an HTML or PDF"),
        ("report r.json --inputs x.npy --min-sqnr 9", "--inputs, --min-sqnr have no effect on a saved report"),
        ("report r.json --no-strict", "--no-strict has no effect on a report that was saved in strict mode"),
        ("diff r.json r.json --target tensorrt", "--target has no effect on a saved report"),
        ("fix good.onnx -o f.onnx --trust-inputs", "--trust-inputs has no effect without --inputs"),
    ],
)
def test_an_option_that_cannot_take_effect_gets_one_warning(qinspect, tmp_path, line, warning):
    (tmp_path / "r.json").write_text(to_json(made.broken().with_strict(True)))
    code, _, errors = qinspect(line)
    assert code == 0 and f"warning: {warning}" in errors and errors.count("no effect") == 1


def test_options_that_take_effect_get_no_warning(qinspect, tmp_path):
    write_model(tmp_path / "sub" / "m.onnx")
    assert qinspect("check sub --write-baseline sub/b.json")[0] == 0
    (tmp_path / "sub" / "qinspect.toml").write_text('baseline = "b.json"')
    (tmp_path / "r.json").write_text(to_json(made.broken()))
    for line in ("check . --tolerance-db 2 -v", "diff r.json good.onnx --target tensorrt", "report r.json --strict"):
        assert qinspect(line)[2] == ""


@pytest.mark.parametrize("option", [{"rank": True}, {"scheduler": "x"}, {"strict": True}, {"measure": False}])
def test_the_api_refuses_what_fix_cannot_use(tmp_path, option):
    with pytest.raises(QinspectError, match=f"fix does not take {next(iter(option))}="):
        fix(write_model(tmp_path / "m.onnx"), tmp_path / "fixed.onnx", **option)


def test_json_is_a_line_for_each_model(qinspect):
    _, out, errors = qinspect("check good.onnx bad.onnx absent.onnx --format json")
    documents = [json.loads(line) for line in out.splitlines()]
    assert [(d["model"], d["passed"]) for d in documents] == [
        ("good.onnx", True),
        ("bad.onnx", False),
        ("absent.onnx", False),
    ]
    assert errors == "error: absent.onnx: No such file or directory\n"
    for document in documents:
        jsonschema.validate(document, schema())


def test_a_flag_overrides_the_settings_file(qinspect, tmp_path):
    (tmp_path / "qinspect.toml").write_text("strict = true")
    assert (qinspect("check suspect.onnx")[0], qinspect("check suspect.onnx --no-strict")[0]) == (1, 0)


def test_a_baseline_accepts_only_what_it_has_seen(qinspect, tmp_path):
    assert qinspect("check . absent.onnx --write-baseline b.json")[0] == 2 and not (tmp_path / "b.json").exists()
    assert qinspect("check . --write-baseline b.json")[0] == qinspect("check . --baseline b.json --strict")[0] == 0
    write_model(tmp_path / "good.onnx", math.nan)
    code, out, _ = qinspect("check . --baseline b.json")
    assert code == 1 and "Failed: 1 new error in 4 models; 2 known from the baseline" in out


def test_a_measured_report_validates_reopens_and_compares(qinspect, tmp_path):
    data = "--inputs x.npy --reference float.onnx"
    assert qinspect(f"report good.onnx {data} -o r.json -o r.md") == (0, "", "wrote r.json\nwrote r.md\n")
    jsonschema.validate(json.loads((tmp_path / "r.json").read_text()), schema())
    [tensor], x = load_report("r.json").tensors, np.load("x.npy")
    error = np.rint(x / np.float32(0.05)) * np.float32(0.05) - x
    assert tensor.local.sqnr_db == pytest.approx(10 * np.log10((x**2).sum() / (error**2).sum()), abs=0.01)
    assert tensor.histograms.input.counts.sum() == x.size
    (tmp_path / "good.onnx").unlink()
    assert f"SQNR {tensor.local.sqnr_db:.1f} dB -> 1" in qinspect(f"diff r.json coarse.onnx {data}")[1]


def test_a_failed_run_fails_check_but_report_still_writes(qinspect, tmp_path, monkeypatch):
    stopped = made.inspection(made.tensor("x"), coverage=made.Coverage(failure="the runtime crashed"))
    monkeypatch.setattr("qinspect.gate.check.run", lambda *arguments, timed: stopped)
    monkeypatch.setattr("qinspect.analysis.jobs.job.run", lambda *arguments: stopped)
    assert qinspect("check good.onnx")[::2] == (2, "error: m.onnx: the runtime crashed\n")
    assert qinspect("diff good.onnx good.onnx")[0] == 2
    code, _, errors = qinspect("report good.onnx -o r.md")
    assert code == 0 and "the runtime crashed" in errors and "the runtime crashed" in (tmp_path / "r.md").read_text()


def test_the_ui_gets_a_sample_a_saved_report_or_two_builds(qinspect, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert qinspect("")[::2] == (2, "error: the UI draws on standard error, so do not redirect that\n")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(
        "qinspect.tui.run_app",
        lambda request, saved, other, direct, apply_settings: calls.append((request, saved, other)),
    )
    (tmp_path / "r.json").write_text(to_json(made.broken()))
    for line in ("", "r.json", "diff r.json good.onnx --ui", "--mean 1,2,3 good.onnx --channel-order BGR --rank"):
        assert qinspect(line)[0] == 0
    sample, saved, both, options = calls
    assert sample[0].model.startswith("sample:") and saved[1].findings == both[2].findings == made.broken().findings
    assert (both[0].model, both[1]) == ("good.onnx", None)
    assert (options[0].preprocessing.mean, options[0].preprocessing.channel_order, options[0].rank) == (
        (1, 2, 3),
        "bgr",
        True,
    )


def test_extract_runs_made_up_inputs_so_its_resolver_gets_no_warning(qinspect):
    assert "no effect" not in qinspect("extract good.onnx x -o layer --resolver reference")[2]
