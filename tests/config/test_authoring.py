"""`launcher init` and `launcher schema`."""

import json
import re

from click.testing import CliRunner

from launcher.cli.commands.authoring import init, schema
from launcher.config.fields import keys
from launcher.config.profiles import PROFILE_KEYS
from launcher.config.resolve import resolve_file
from launcher.errors import InputError


def test_the_starter_files_resolve(folder):
    assert CliRunner().invoke(init).exit_code == 0
    assert resolve_file("pipeline.yaml").cluster.name == "local"
    resolution = resolve_file("pipeline.yaml", cluster="my-cluster")
    assert (resolution.cluster.backend, len(resolution.pipeline.tasks)) == ("slurm", 2)


def test_init_overwrites_nothing(folder):
    folder.write("demo/pipeline.yaml", "mine")
    assert "Kept demo/pipeline.yaml" in CliRunner().invoke(init, ["demo"]).output
    assert isinstance(CliRunner().invoke(init, ["demo"]).exception, InputError)
    assert (folder.path / "demo/pipeline.yaml").read_text() == "mine"


def test_the_schema_has_every_key_and_no_loose_reference():
    printed = CliRunner().invoke(schema).output
    document = json.loads(printed)
    definitions = document["definitions"]
    assert set(re.findall(r"#/definitions/(\w+)", printed)) <= set(definitions)
    assert set(document["properties"]["pipeline"]["properties"]) == set(keys.PIPELINE_KEYS)
    assert set(definitions["task"]["properties"]) == {"name", *keys.TASK_KEYS}
    assert set(definitions["slurm_config"]["properties"]) == set(keys.SLURM_KEYS)
    assert definitions["slurm_config"]["additionalProperties"] is False


def test_the_schema_of_profiles():
    printed = CliRunner().invoke(schema, ["--profiles"]).output
    document = json.loads(printed)
    assert set(re.findall(r"#/definitions/(\w+)", printed)) <= set(document["definitions"])
    assert set(document["properties"]["clusters"]["additionalProperties"]["properties"]) == set(PROFILE_KEYS)
