"""JSON Schema, made from the same tables of keys that the loader reads."""

from collections.abc import Iterable
from typing import Any

from launcher.config.fields import keys
from launcher.config.fields.keys import Key
from launcher.config.merge.layers import NAME
from launcher.config.merge.outline import NUMBERED_TASK
from launcher.config.profiles import BACKENDS, GPU_OPTIONS, PROFILE_KEYS
from launcher.config.syntax.variables import IDENTIFIER

Schema = dict[str, Any]

# An editor types `1.10` and `no`, which the launcher takes as text.
_TEXT: Schema = {"type": ["string", "number", "boolean", "null"]}
_LATER: Schema = {"type": "string", "pattern": r"<<global_vars\.|\$\{oc\.env:|^(\?\?\?)?$"}
_NAMES: Schema = {"pattern": f"^{NAME.pattern}$"}
_ANCHORS: Schema = {r"^(x-|\.)": {}}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _any_of(*options: Schema) -> Schema:
    return {"anyOf": list(options)}


def _typed(schema: Schema, spelled: str) -> Schema:
    return _any_of(schema, {"type": "null"}, {"type": "string", "pattern": spelled}, _LATER)


def _choice(choices: Iterable[str]) -> Schema:
    return _any_of({"enum": [*choices, None]}, _LATER)


def _some(item: Schema) -> Schema:
    """A list, or its one item."""
    return _any_of(item, {"type": "array", "items": item}, {"type": "null"})


def _mapping(value: Schema, **more: Any) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value, **more}


def _object(properties: Schema, **more: Any) -> Schema:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False, **more}


def _table(table: dict[str, Key], **more: Any) -> Schema:
    properties = {name: {"description": key.help, "allOf": [_ref(key.kind)]} for name, key in table.items()}
    return _object(properties, **more)


def _kinds() -> Schema:
    texts = _some(_TEXT)
    number = _typed({"type": "number"}, r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$")
    gate = {"metric": texts, "file": _TEXT, "min": number, "max": number}
    mount = {"source": _TEXT, "target": _TEXT, "read_only": _ref("boolean")}
    ready = {"http": _TEXT, "tcp": _ref("boolean"), "command": _TEXT, "timeout": _TEXT}
    task = _table({"name": Key("text", "The task's name, in a list of tasks.")} | keys.TASK_KEYS)
    return {
        "text": _TEXT,
        "texts": texts,
        "integer": _typed({"type": "integer", "minimum": 0}, "^([0-9]+|[Nn]one)$"),
        "boolean": _typed({"enum": [True, False, 0, 1]}, "^([Tt]rue|[Ff]alse|yes|no|on|off)$"),
        "words": _some(texts),
        "args": _some(_any_of(texts, {"type": "object"})),
        "text_map": _mapping(_TEXT),
        "any_map": _mapping({}),
        "environment": _some(_mapping(_TEXT, propertyNames={"pattern": f"^{IDENTIFIER.pattern}$"})),
        "mounts": _some(_any_of({"type": "string"}, _object(mount, required=["source", "target"]))),
        "network": _choice(["host", "none"]),
        "sandbox": _table(keys.SANDBOX_KEYS),
        "slurm_config": _table(keys.SLURM_KEYS),
        "ready": _object(ready),
        "services": _mapping(_table(keys.SERVICE_KEYS), propertyNames=_NAMES),
        "gates": _some(
            _object(gate, required=["metric"], **_any_of({"required": ["min"]}, {"required": ["max"]}))
        ),
        "sweep": _mapping(
            _any_of({"type": "array", "items": _TEXT, "minItems": 1}, _LATER), propertyNames=_NAMES
        ),
        "task": task,
        "tasks": _any_of(
            _mapping(_ref("task"), propertyNames=_NAMES), {"type": "array", "items": _ref("task")}
        ),
        "code": _table(keys.CODE_KEYS),
        "backend": _choice(BACKENDS),
        "gpu_option": _choice(GPU_OPTIONS),
        "ssh_options": _any_of(texts, _mapping(_TEXT)),
    }


def _document(title: str, properties: Schema, required: list[str]) -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": title,
        **_object(properties, patternProperties=_ANCHORS, required=required),
        "type": "object",
        "definitions": _kinds(),
    }


def pipeline_schema() -> Schema:
    pipeline = _table(keys.PIPELINE_KEYS, patternProperties={f"^{NUMBERED_TASK.pattern}$": _ref("task")})
    job_name = {"description": "The name of the run. The default is the file's name.", **_TEXT}
    return _document("launcher pipeline", {"job_name": job_name, "pipeline": pipeline}, ["pipeline"])


def profiles_schema() -> Schema:
    default = {"description": "The profile to use when --cluster is not given.", **_TEXT}
    return _document(
        "launcher cluster profiles", {"default": default, "clusters": _mapping(_table(PROFILE_KEYS))}, []
    )
