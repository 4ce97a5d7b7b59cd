"""JSON Schema for editors, made from the tables of keys."""

from launcher.config.fields.keys import PIPELINE_KEYS, SLURM_KEYS, TASK_KEYS
from launcher.config.fields.kinds import TEXT, Data, Key, Table, list_of, mapping, table_schema
from launcher.config.fields.values import NUMBERED_TASK, TASK
from launcher.config.profiles import PROFILE_KEYS


def _document(title: str, keys: Table, required: list[str]) -> Data:
    task = {"name": Key(TEXT, "The task's name, in a list of tasks", "train")} | TASK_KEYS
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": title,
        **table_schema(keys, patternProperties={r"^(x-|\.)": {}}, required=required, type="object"),
        "definitions": {"task": table_schema(task), "slurm_config": table_schema(SLURM_KEYS)},
    }


def pipeline_schema() -> Data:
    job_name = Key(TEXT, "The name of the run. Default: the file's name", "train")
    include = Key(
        list_of("include", TEXT),
        "Other pipeline files to merge in. This file overrides them, and paths start at its folder",
        "[base.yaml]",
    )
    document = _document("launcher pipeline", {"job_name": job_name, "include": include}, [])
    document["anyOf"] = [{"required": ["pipeline"]}, {"required": ["include"]}]
    numbered = {f"^{NUMBERED_TASK.pattern}$": TASK.schema}
    document["properties"]["pipeline"] = table_schema(PIPELINE_KEYS, patternProperties=numbered)
    return document


def profiles_schema() -> Data:
    default = Key(TEXT, "The profile to use when `--cluster` is not given", "lab")
    document = _document("launcher cluster profiles", {"default": default}, [])
    document["properties"]["clusters"] = mapping(table_schema(PROFILE_KEYS))
    return document
