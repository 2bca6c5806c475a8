"""The catalogue, the pages written from it, and what using it imports."""

import subprocess
import sys

from docs import make_rules
from qinspect.backends.records import TARGETS
from qinspect.rules import catalogue
from qinspect.rules.registry import ANY_OTHER, all_rules


def test_the_rules_page_is_current():
    assert make_rules.PAGE.read_text(encoding="utf-8") == make_rules.render(), "run python docs/make_rules.py"


def test_the_targets_page_lists_every_target():
    page = make_rules.PAGE.with_name("targets.md").read_text(encoding="utf-8")
    assert [name for name in TARGETS if f"| `{name}` |" not in page] == []


def test_every_rule_is_documented_and_defers_only_to_rules_that_exist():
    for rule in all_rules().values():
        assert rule.doc.summary.endswith(".") and "\n" not in rule.doc.summary and rule.doc.text
        assert {*rule.unless, *rule.unless_after} - {*ANY_OTHER} <= catalogue().keys() - {rule.doc.name}


def test_targets_need_no_numpy_and_rules_no_numba():
    script = (
        "import sys, qinspect.backends.records; from qinspect.rules import catalogue;"
        "assert 'numpy' not in sys.modules;"
        "catalogue(); assert 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
