from typing import Annotated

from typer import Argument

from qinspect.cli.options import complete_rule
from qinspect.cli.terminal import emit, style


def rule(name: Annotated[str | None, Argument(metavar="[NAME]", autocompletion=complete_rule)] = None) -> None:
    """List the rules, or explain one."""
    from qinspect.gate.config import known_name
    from qinspect.report.content.rulebook import rule_docs

    ink = style()
    docs = rule_docs()
    if name is not None:
        doc = docs[known_name("rule", name, docs)]
        emit(ink.line(doc.summary, "bold", label=f"{doc.name}:") + f"\n{doc.text}\n")
        return
    width = max(map(len, docs))
    for needs_inputs, title in ((False, "From the file alone"), (True, "From measurements")):
        chosen = [doc for doc in docs.values() if doc.needs_inputs == needs_inputs]
        lines = [ink.line(doc.summary, "note", label=doc.name.ljust(width + 1), indent=2) for doc in chosen]
        emit(ink.line(title, "bold") + "".join(lines) + "\n")
    emit(ink.line("`qinspect rule NAME` explains one.", "dim"))
