"""How a rule is declared, and the catalogue of them.

A rule is a generator of `Hit`s whose docstring is its documentation:

    @rule("odd-scale", unless=BROKEN)
    def odd_scale(model: Subject) -> Iterator[Hit]:
        '''One line that says what it finds.

        The harm, an example, the remedy and the source.
        '''
        yield Hit("warning", tensor.name, "scale 3 is odd", "choose an even scale")
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from inspect import cleandoc
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from qinspect.model.findings import Severity
    from qinspect.rules.subject import Evidence

BROKEN = ("non-finite-range", "degenerate-range", "inverted-range", "sentinel-range")
"""The rules after which a tensor's range means nothing."""
LOCATES = "leaves-reference"
"""The rule whose hit, with its related tensors, marks where the model goes wrong. Findings there come first."""
ANY_OTHER = ("*",)
"""For `unless` or `unless_after`: the rule speaks only where no other does."""


class Hit(NamedTuple):
    """A fault at one tensor. A rule's hits with the same severity and help are one cause, and become one finding."""

    severity: Severity
    tensor: str
    message: str
    help: str
    channels: tuple[int, ...] = ()
    harm: float = 0.0
    """Orders a finding's tensors. The finding shows the message of the most harmful."""
    related: tuple[str, ...] = ()
    """Other tensors whose parameters or measurements went into the verdict."""
    explains: tuple[str, ...] | None = None
    """The tensors at which other rules' hits may be symptoms of this one. None stands for its own."""
    needs_new_export: bool = False
    """The fault lies in the operators or the format, which `fix` does not change."""


@dataclass(frozen=True)
class RuleDoc:
    name: str
    summary: str
    text: str
    """Markdown paragraphs that follow the summary."""
    needs_inputs: bool

    @property
    def description(self) -> str:
        """The summary and the paragraph after it, on one line."""
        first_paragraph = self.text.partition("\n\n")[0]
        return " ".join([self.summary, *first_paragraph.split()])


@dataclass
class Rule:
    doc: RuleDoc
    find: Callable[[Any], Iterable[Hit]]
    unless: tuple[str, ...]
    unless_after: tuple[str, ...]
    confirm: Callable[[Hit, Evidence], str | None] | None = None
    revise: Callable[[list[Hit], Evidence], Iterable[Hit]] | None = None

    def revised_by(self, revise: Callable[[list[Hit], Evidence], Iterable[Hit]]) -> Callable[..., Iterable[Hit]]:
        """Decorate a function that restates the file's hits for users. `fix` still mends the hits as they were."""
        self.revise = revise
        return revise

    def confirmed_by(self, confirm: Callable[[Hit, Evidence], str | None]) -> Callable[[Hit, Evidence], str | None]:
        """Decorate a function that says how measurements prove a warning's harm, which makes it an error."""
        self.confirm = confirm
        return confirm


_RULES: dict[str, Rule] = {}


def rule(
    name: str, *, needs_inputs: bool = False, unless: tuple[str, ...] = (), unless_after: tuple[str, ...] = ()
) -> Callable[[Callable[[Any], Iterable[Hit]]], Rule]:
    """Register a function of a `Subject` or, if it needs inputs, of `Evidence`.

    A hit is only a symptom, and is dropped, if a rule in `unless` hits its tensor or a related one, or if a rule in
    `unless_after` hits a tensor that it is computed from.
    """

    def register(find: Callable[[Any], Iterable[Hit]]) -> Rule:
        summary, _, text = cleandoc(find.__doc__ or "").partition("\n\n")
        _RULES[name] = Rule(RuleDoc(name, summary, text, needs_inputs), find, unless, unless_after)
        return _RULES[name]

    return register


@cache
def all_rules() -> Mapping[str, Rule]:
    """Every rule in the modules of `checks`, by name."""
    package = import_module(f"{__package__}.checks")
    for module in iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return dict(sorted(_RULES.items(), key=lambda item: (item[1].doc.needs_inputs, item[0])))


def catalogue() -> Mapping[str, RuleDoc]:
    """Every rule's documentation, by name: first those that need only the file."""
    return {name: found.doc for name, found in all_rules().items()}
