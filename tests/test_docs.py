"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

from qinspect.report.content.rulebook import rule_docs

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def words(page):
    """Without the figures, which differ between CPUs, and so without the order of the rows that they sort."""
    return sorted(re.sub(r"<?-?\d[\d.,e+-]*", "#", re.sub(r"(?m)^  \S+ +– .*", "", page)).split())


def test_the_walkthrough_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8")
    with_fresh_output = runpy.run_path(str(ROOT / "docs/make_walkthrough.py"))["with_fresh_output"]
    diagnosis, repair = with_fresh_output(page, tmp_path).split("## 4. Repair it")
    assert words(diagnosis) == words(page.split("## 4. Repair it")[0]), "run python docs/make_walkthrough.py"
    # Which repair wins depends on whether the CPU saturates.
    for result in ("before  far", "after   close", "Wrote fixed.onnx", "Passed: no findings", "wrote baseline.json"):
        assert result in repair and result in page


def test_the_symptoms_name_real_rules():
    page = (ROOT / "docs/symptoms.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", page))
    named = set(re.findall(r"`([a-z]\w*-[\w-]+)`", first_cells))
    assert len(named) > 20 and named <= rule_docs().keys()


def test_the_api_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("docs/api.md", "python")), names)
    assert not names["inspection"].passed and names["repair"].passed
    assert {path.name for path in tmp_path.iterdir()} == {"fixed.onnx", "edited.onnx"}


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}, (
                    f"{page.name}: {anchor}"
                )
