"""Values that reach a sandbox on standard input, so that they are in no script or command line."""

import os

from msgspec import Struct

from launcher.model.pipeline import Program
from launcher.plan.jobs import Plan


def secret_names(program: Program) -> list[str]:
    return sorted({value.text for value in program.environment.values() if value.kind == "host"})


def node_variable_names(program: Program) -> list[str]:
    return sorted({value.text for value in program.environment.values() if value.kind == "runtime"})


def secrets_of(plan: Plan) -> dict[str, str]:
    """From this process's environment."""
    steps = (step for job in plan.jobs for step in job.steps)
    return {name: os.environ[name] for step in steps for name in secret_names(step.program)}


class PrivateValues(Struct):
    secrets: dict[str, str]
    node_values: dict[str, str] = {}

    @classmethod
    def from_this_machine(cls, plan: Plan, secrets: dict[str, str]) -> "PrivateValues":
        """For local runs, where `runtime:NAME` reads a variable of the launching shell."""
        asked = {
            name for job in plan.jobs for step in job.steps for name in node_variable_names(step.program)
        }
        return cls(secrets, {name: os.environ[name] for name in asked if name in os.environ})

    def records_for(self, program: Program) -> list[str]:
        """The NAME=VALUE records that entry.sh reads. An empty record ends the list."""
        records = [f"sb_secret_{name}={self.secrets[name]}" for name in secret_names(program)]
        known = filter(self.node_values.__contains__, node_variable_names(program))
        return [*records, *(f"sb_node_value_{name}={self.node_values[name]}" for name in known), ""]

    def input_for(self, program: Program) -> str:
        return "".join(f"{record}\0" for record in self.records_for(program))
