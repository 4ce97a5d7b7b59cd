"""Values that reach a sandbox on standard input, so that they are in no script or command line."""

import os

from msgspec import Struct

from launcher.model.pipeline import Program
from launcher.plan.jobs import Plan


def secret_names(program: Program) -> list[str]:
    return sorted({value.text for value in program.environment.values() if value.kind == "host"})


def node_variable_names(program: Program) -> list[str]:
    return sorted({value.text for value in program.environment.values() if value.kind == "runtime"})


class PrivateValues(Struct):
    secrets: dict[str, str]
    node_values: dict[str, str]

    def records_for(self, program: Program) -> list[str]:
        """The NAME=VALUE records that entry.sh reads. An empty record ends the list."""
        records = [f"sb_secret_{name}={self.secrets[name]}" for name in secret_names(program)]
        known = filter(self.node_values.__contains__, node_variable_names(program))
        return [*records, *(f"sb_node_value_{name}={self.node_values[name]}" for name in known), ""]

    def input_for(self, program: Program) -> str:
        return "".join(f"{record}\0" for record in self.records_for(program))


def private_values(plan: Plan) -> PrivateValues:
    """From this process's environment. In a local run, `runtime:NAME` reads that too."""
    programs = [step.program for job in plan.jobs for step in job.steps]
    secrets = {name: os.environ[name] for program in programs for name in secret_names(program)}
    if not plan.target.is_one_machine:
        return PrivateValues(secrets, {})
    asked = {name for program in programs for name in node_variable_names(program)}
    return PrivateValues(secrets, {name: os.environ[name] for name in asked if name in os.environ})
