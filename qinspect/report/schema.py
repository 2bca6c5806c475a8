"""The JSON document's schema, made from the result types. Run this module to print it."""

import json
from typing import Any

import msgspec

from qinspect.model.inspection import Inspection
from qinspect.report.document import NEVER_SAVED, PackedArray, ReportHeader

_NUMBER = {"anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}]}


def schema() -> dict[str, Any]:
    _, types = msgspec.json.schema_components(
        [Inspection, ReportHeader, PackedArray], schema_hook=lambda kind: {"$ref": "#/$defs/PackedArray"}
    )
    root = types["Inspection"]
    header = types["ReportHeader"]
    root |= {"properties": header["properties"] | root["properties"], "required": header["required"] + root["required"]}
    used: dict[str, Any] = {"Number": _NUMBER}

    def as_saved(node: Any) -> Any:
        if isinstance(node, list):
            return [as_saved(item) for item in node]
        if not isinstance(node, dict):
            return node
        if node.get("type") == "number":
            return {"$ref": "#/$defs/Number"}
        if name := node.get("$ref", "").removeprefix("#/$defs/"):
            used[name] = as_saved(types[name])
        return {
            key: as_saved(item) for key, item in node.items() if key not in {"default", "description", *NEVER_SAVED}
        }

    document = as_saved(root)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **document, "$defs": dict(sorted(used.items()))}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=1))
