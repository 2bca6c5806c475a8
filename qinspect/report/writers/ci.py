"""The results of `check` for other programs: JSON lines, SARIF, JUnit XML and GitHub annotations."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from qinspect import __version__
from qinspect.model.checked import Checked, Unreadable, failure_of
from qinspect.model.findings import Finding
from qinspect.model.inspection import Inspection
from qinspect.model.request import sample_name
from qinspect.report.content.phrases import basis, brief_place, gaps, place
from qinspect.report.content.rulebook import rule_docs
from qinspect.report.document import plain, to_json, unreadable_to_json
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import finding_text, total_text
from qinspect.wording import printable

_MOST_LOCATIONS = 100
"""GitHub's limit for one result."""
_LONGEST_DESCRIPTION = 1024
_MOST_ANNOTATIONS = 10
"""GitHub shows only so many of each level for one step."""


def json_lines(checked: Checked) -> str:
    return "".join(
        unreadable_to_json(result) if isinstance(result, Unreadable) else to_json(result, arrays=False)
        for result in checked.results
    )


def _new_findings(checked: Checked) -> list[tuple[Inspection, Finding]]:
    return [(each, finding) for each in checked.inspections for finding in each.findings if not finding.known]


def _level(inspection: Inspection, finding: Finding) -> str:
    """The finding's severity or, if it fails the check, "error"."""
    return "error" if finding.fails(inspection.strict) else finding.severity


def sarif(checked: Checked) -> str:
    """SARIF 2.1.0. Findings that are in the baseline are left out, since GitHub would open even suppressed ones."""
    new = _new_findings(checked)
    rules = sorted({finding.rule for _, finding in new})
    failures = [
        {"level": "error", "message": _sarif_text(cause), "locations": [_sarif_location(model)]}
        for model, cause in checked.unfinished
    ]
    left_out = [
        {
            "level": "warning",
            "message": _sarif_text(f"left out, {each.reason}"),
            "locations": [_sarif_location(each.path)],
        }
        for each in checked.left_out
    ]
    run = {
        "tool": {"driver": {"name": "qinspect", "version": __version__, "rules": [*map(_sarif_rule, rules)]}},
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": failures + left_out}],
        "results": [_sarif_result(*found) for found in new],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps(plain({"$schema": schema, "version": "2.1.0", "runs": [run]}), indent=2) + "\n"


def _sarif_rule(name: str) -> dict[str, Any]:
    rule = rule_docs()[name]
    return {
        "id": name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.description[:_LONGEST_DESCRIPTION]},
        "help": {"text": rule.text},
    }


def _sarif_result(inspection: Inspection, finding: Finding) -> dict[str, Any]:
    tensors = [{"name": name} for name in dict.fromkeys(finding.tensors[:_MOST_LOCATIONS])]
    identity = json.dumps([_relative(inspection.model), finding.rule, sorted(finding.tensors)])
    return {
        "ruleId": finding.rule,
        "level": _level(inspection, finding),
        "message": _sarif_text(f"{brief_place(finding)}: {finding.message}. Help: {finding.help}"),
        "locations": [_sarif_location(inspection.model) | {"logicalLocations": tensors}],
        "partialFingerprints": {"primaryLocationLineHash": hashlib.sha256(identity.encode()).hexdigest()},
        "properties": {"severity": finding.severity, "channels": finding.channels},
    }


def _sarif_text(text: str) -> dict[str, str]:
    """A SARIF message with brackets escaped, since SARIF reads [text](target) as a link and {0} as a placeholder."""
    escapes = {"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}
    return {"text": printable(text).translate(str.maketrans(escapes))}


def _sarif_location(model: str) -> dict[str, Any]:
    path = Path(_relative(model))
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}


def _relative(model: str) -> str:
    """The model's path from the root of the checkout, by which CI services match files."""
    if sample_name(model):
        return model
    here = Path.cwd()
    checkouts = (folder for folder in (here, *here.parents) if (folder / ".git").exists())
    root = next(checkouts, Path(os.environ.get("GITHUB_WORKSPACE") or here))
    path = Path(os.path.normpath(here / model))
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def junit(checked: Checked) -> str:
    """A suite for each model, with a case for reading it and one for each finding."""
    from xml.etree import ElementTree

    def add(parent: ElementTree.Element, tag: str, text: str | None = None, **fields: str) -> ElementTree.Element:
        child = ElementTree.SubElement(parent, tag, {key: printable(value) for key, value in fields.items()})
        child.text = text
        return child

    root = ElementTree.Element("testsuites", name="qinspect")
    for result in checked.results:
        model = result.model
        suite = add(root, "testsuite", name=model)
        case = add(suite, "testcase", classname=model, name="inspected")
        failure = failure_of(result)
        if failure is not None:
            add(case, "error", message=failure)
        if isinstance(result, Unreadable):
            continue
        add(case, "system-out", "\n".join(map(printable, [basis(result), *gaps(result)])))
        for finding in result.findings:
            case = add(suite, "testcase", classname=model, name=f"{finding.rule}: {place(finding)}")
            text = finding_text(finding, Style(), verbose=True)
            if finding.fails(result.strict):
                add(case, "failure", text, message=finding.message, type=finding.rule)
            else:
                add(case, "system-out", text)
    skipped = dict.fromkeys(checked.skipped, "nothing is quantized")
    skipped |= {each.path: f"left out, {each.reason}" for each in checked.left_out}
    for model, reason in skipped.items():
        case = add(add(root, "testsuite", name=model), "testcase", classname=model, name="inspected")
        add(case, "skipped", message=reason)
    for group in (root, *root):
        for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            group.set(total, str(len(group.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "us-ascii").decode() + "\n"


def github(checked: Checked) -> str:
    """Workflow commands. Findings that are in the baseline get none."""
    by_level: dict[str, list[tuple[str, ...]]] = {"error": [], "warning": [], "notice": []}
    for model, cause in checked.unfinished:
        by_level["error"].append((model, "could not be checked", cause))
    for result, finding in _new_findings(checked):
        body = (brief_place(finding), finding.message, f"help: {finding.help}")
        by_level[_level(result, finding).replace("note", "notice")].append((result.model, finding.rule, *body))
    by_level["warning"] += [(each.path, "left out", each.reason) for each in checked.left_out]
    lines = [_annotation(level, *each) for level, found in by_level.items() for each in _within_the_limit(found)]
    return "".join(lines) + total_text(checked, Style())


def _within_the_limit(annotations: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """The annotations, with all that GitHub would drop listed in the last one that it shows."""
    if len(annotations) <= _MOST_ANNOTATIONS:
        return annotations
    rest = annotations[_MOST_ANNOTATIONS - 1 :]
    lines = [f"{_relative(model)}: {title}: {first_line}" for model, title, first_line, *_ in rest]
    return [*annotations[: _MOST_ANNOTATIONS - 1], (rest[0][0], f"and {len(rest)} more", *lines)]


def _annotation(level: str, model: str, title: str, *lines: str) -> str:
    def escaped(text: str) -> str:
        return printable(text).replace("%", "%25")

    file = escaped(_relative(model)).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} file={file},title=qinspect {title}::{'%0A'.join(map(escaped, lines))}\n"


FORMATS: dict[str, Callable[[Checked], str]] = {"json": json_lines, "sarif": sarif, "junit": junit, "github": github}
