"""Names from a model stay text in every output."""

import csv
import io
import json
import re
from html.parser import HTMLParser

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from qinspect.analysis.results.diff import diff
from qinspect.model.checked import Checked
from qinspect.report.writers import ci
from qinspect.report.writers.changes import diff_json, diff_text
from qinspect.report.writers.markdown import to_markdown
from qinspect.report.writers.spreadsheet import to_csv
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import check_text, report_text
from qinspect.wording import printable
from tests.report import made

CHECKED = Checked((made.hostile(),), made.HOSTILE)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("verbose", [False, True])
def test_text(verbose):
    changes = diff(made.broken(), made.hostile())
    for write, subject in ((check_text, CHECKED), (report_text, made.hostile()), (diff_text, changes)):
        lines = write(subject, Style(), verbose=verbose).split("\n")
        assert all(line.isprintable() and not line.lstrip().startswith("::") and "##[" not in line for line in lines)
        assert any(made.HOSTILE[0] in line for line in lines)


def test_github_gets_one_command_for_each_finding():
    *commands, total = ci.github(CHECKED).splitlines()
    assert len(commands) == len(made.HOSTILE) + 1 and total.startswith("Failed:")
    for command in commands:
        assert re.fullmatch(r"::error file=[^:,]+,title=[^:,]+::.+", command) and command.isprintable()
    assert "100%250A" in commands[8]


def test_junit():
    cases = [case.name for case in next(iter(JUnitXml.fromstring(ci.junit(CHECKED).encode())))]
    assert cases[1:] == [f"degenerate-range: {printable(name)}" for name in made.HOSTILE]


def test_json_keeps_them_exactly():
    assert tuple(tensor["name"] for tensor in json.loads(ci.json_lines(CHECKED))["tensors"]) == made.HOSTILE
    assert {t["name"] for t in json.loads(diff_json(diff(made.inspection(), made.hostile())))["tensors"]} == {
        *made.HOSTILE
    }


def test_sarif_has_no_link_or_placeholder():
    messages = [result["message"]["text"] for result in json.loads(ci.sarif(CHECKED))["runs"][0]["results"]]
    assert r"\[c\](http" in messages[7] and "{{0}}" in messages[8]


def test_csv_has_no_formula():
    rows = list(csv.DictReader(io.StringIO(to_csv(made.hostile()))))
    assert [row["name"].removeprefix("'") for row in rows] == [printable(name) for name in made.HOSTILE]
    assert not any(row[column].startswith(tuple("=+-@")) for row in rows for column in ("name", "op", "gap"))
    assert float(rows[0]["range_low"]) == -64


def test_markdown_gains_no_markup():
    def rendered(inspection):
        return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(to_markdown(inspection)))

    page = rendered(made.hostile())
    assert page.tags == rendered(made.broken()).tags
    assert {printable(name) for name in made.HOSTILE} <= set(page.texts)
    outside_code = re.sub(r"(`+).*?\1", "", to_markdown(made.hostile()).replace("\\`", ""))
    assert "@everyone" not in outside_code and "http:" not in outside_code
