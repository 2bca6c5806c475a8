import pytest

from qinspect.errors import FileError, QinspectError
from qinspect.gate.acceptance import apply_settings
from qinspect.gate.config import CheckSettings, settings_for
from tests.report import made


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read(folder, text, **flags):
    (folder / "qinspect.toml").write_bytes(text.encode())
    return settings_for("m.onnx", None, flags)


def test_the_nearest_file_applies_unmerged(folder):
    (folder / "pyproject.toml").write_text("[tool.qinspect]\nstrict = true\nmin-sqnr = 20\n")
    for name, file, text in (
        ("a", "qinspect.toml", "min-sqnr = 30\nbaseline = 'b.json'"),
        ("b", "pyproject.toml", "[x"),
    ):
        (folder / name).mkdir()
        (folder / name / file).write_text(text)
    assert settings_for("a/m.onnx", None, {}) == CheckSettings(min_sqnr=30, baseline=str(folder / "a" / "b.json"))
    assert (
        settings_for("b/m.onnx", None, {})
        == settings_for("/m.onnx", None, {})
        == CheckSettings(strict=True, min_sqnr=20)
    )
    assert settings_for("a/m.onnx", folder / "pyproject.toml", {}).min_sqnr == 20


def test_flags_override_the_file_and_ignores_add(folder):
    text = "strict = true\nmin-sqnr = 20\nmax-clipped = 0.5\nignore = ['low-sqnr']\nselect = ['low-sqnr']"
    settings = read(
        folder, text, strict=False, max_clipped=0.0, min_sqnr=None, select=[], ignore=["negative-scale:a,b"]
    )
    ignore = "low-sqnr", "negative-scale:a,b"
    assert settings == CheckSettings(min_sqnr=20, max_clipped=0, ignore=ignore, select=("low-sqnr",))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMin_SQNR = inf\r\nTarget = 'TensorRT'\r\nignore = 'Low_SQNR, negative-scale : Conv*'\r\n",
        "[tool.qinspect]\nmin-sqnr = inf\ntarget = 'tensorrt'\nignore = ['low-sqnr:Conv*', 'NEGATIVE-SCALE:Conv*']",
    ],
)
def test_files_as_people_type_them(folder, text):
    ignore = "low-sqnr:Conv*", "negative-scale:Conv*"
    assert read(folder, text) == CheckSettings(min_sqnr=float("inf"), target="tensorrt", ignore=ignore)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-sqrn = 1", "unknown key 'min-sqrn'; did you mean 'min-sqnr'"),
        ("select = ['sentinal-range']", "unknown rule 'sentinal-range'; did you mean 'sentinel-range'"),
        ("target = 'gpu'", "unknown target 'gpu'; the choices are onnxruntime, "),
        ("strict = 'yes'", "strict: Expected `bool`, got `str`"),
        ("max-clipped = 5", "max-clipped: Expected `float` <= 1"),
        ("min-sqnr = nan", "min-sqnr is nan"),
        ("min-sqnr = 1\nmin_sqnr = 2", "twice"),
        ("ignore = ['*']", "needs a tensor pattern"),
        ("strict = true\nstrict", "line 2|end of document"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(folder, text, message):
    with pytest.raises(FileError, match=f"qinspect.toml: .*({message})"):
        read(folder, text)


def test_a_mistake_in_a_flag_names_no_file():
    with pytest.raises(QinspectError, match=r"^unknown rule 'zeroed'; did you mean 'values-zeroed'"):
        settings_for("m.onnx", None, {"ignore": ["zeroed"]})


def outcome(**settings):
    judged = apply_settings(made.broken(), CheckSettings(**settings))
    return [(f.rule, f.tensors) for f in judged.findings], [tensor.severity for tensor in judged.tensors]


def test_ignoring_keeps_the_tensors_severities_in_step():
    zeroed = "values-zeroed", ("relu1", "logits")
    assert outcome(ignore=("non-finite-range",)) == ([zeroed], [None, "warning", "warning", None])
    assert outcome(select=("values-zeroed",)) == ([zeroed], [None, "warning", "warning", None])
    assert outcome(ignore=("*:*1*",)) == ([("values-zeroed", ("logits",))], [None, None, "warning", None])
    assert outcome(ignore=("non-finite-range:relu1",))[1] == ["error", "warning", "warning", None]


def test_ignored_findings_are_counted():
    judged = apply_settings(made.broken(), CheckSettings(ignore=("non-finite-range",)))
    assert judged.passed and judged.coverage.notes[-1] == "The settings ignore 1 finding."


def test_a_name_with_brackets_matches_itself():
    assert CheckSettings(ignore=("*:conv[1]:0",)).ignores("low-sqnr", "conv[1]:0")


def test_select_never_turns_a_threshold_off():
    inspection = made.inspection(findings=(made.finding("low-sqnr", "error"),))
    assert not apply_settings(inspection, CheckSettings(select=("negative-scale",), ignore=("*:*",))).passed
