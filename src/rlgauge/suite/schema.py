"""The JSON Schema of a suite file, for editors."""

from typing import Any

from rlgauge.suite.specs import Suite

_TEXT = {"type": "string"}
_CODE = {"anyOf": [_TEXT, {"type": "object", "minProperties": 1, "maxProperties": 1}]}
_LABEL = {"type": ["string", "number", "null"]}


def suite_schema() -> dict[str, Any]:
    """Returns the schema: the validated form, widened by the short forms that a file may use."""
    schema = Suite.model_json_schema()
    definitions = schema["$defs"]
    for section, kind in (("policies", "PolicySpec"), ("conditions", "ConditionSpec")):
        entry = {"anyOf": [_TEXT, {"$ref": f"#/$defs/{kind}"}]}
        by_name = {"type": "object", "additionalProperties": entry}
        forms = {"anyOf": [{"type": "array", "items": entry}, by_name, entry]}
        _widen(schema["properties"], section, forms)
    for model in (schema, *definitions.values()):
        properties = model["properties"]
        for key in ("wrappers", "policy_wrappers"):
            _widen(properties, key, {"anyOf": [{"type": "array", "items": _CODE}, _CODE]})
        for key in ("name", "run", "version", "action_output"):
            _widen(properties, key, _LABEL)
        _widen(properties, "source", {"type": ["string", "object"]})
        _widen(properties, "env", _TEXT)
        _widen(properties, "evaluated", {"type": ["array", "string"]})
        _widen(properties, "normalizer", {"type": ["string", "boolean", "object", "null"]})
        _widen(properties, "inputs", {"type": ["array", "string"]})
        _widen(properties, "metrics", {"type": ["array", "object", "string"]})
        for value in properties.values():
            value.pop("title", None)
            if "description" in value:
                value["description"] = " ".join(value["description"].split())
    schema["properties"]["$schema"] = _TEXT
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "rlgauge suite",
    }


def _widen(properties: dict[str, Any], key: str, form: dict[str, Any]) -> None:
    if key in properties:
        properties[key] = {**form, "description": properties[key]["description"]}
