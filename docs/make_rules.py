"""Write docs/rules.md from the rules' docstrings: `python docs/make_rules.py`."""

from pathlib import Path

from qinspect.rules import catalogue

PAGE = Path(__file__).with_name("rules.md")

_INTRODUCTION = """\
<!-- Written by docs/make_rules.py. Edit the docstrings in qinspect/rules instead. -->

# Rules

`qinspect rule NAME` prints the same text. Some rules depend on the [target](targets.md).

| Severity | Meaning | `check` | `check --strict` |
|---|---|---|---|
| error | wrong results, or the runtime refuses the model | fails | fails |
| warning | invalid or suspect, though the model may work | passes | fails |
| note | advice | passes | passes |

One cause is one finding, with its tensors worst first. What only follows from another finding is left out: a tensor
under `sentinel-range` is not also reported under `values-zeroed`."""


def render() -> str:
    docs, parts = catalogue().values(), [_INTRODUCTION]
    rows = (
        f"| [{doc.name}](#{doc.name}) | {'measurements' if doc.needs_inputs else 'file'} | {doc.summary} |"
        for doc in docs
    )
    parts.append("\n".join(["| Rule | Needs | Finds |", "|---|---|---|", *rows]))
    parts += [f"## {doc.name}\n\n{doc.summary}\n\n{doc.text}" for doc in docs]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
