"""Values that reach a sandbox on standard input, so that they are in no script or command line."""

import os
from collections.abc import Mapping

from msgspec import Struct

from launcher.model.pipeline import Cluster, Program, Task, word_text
from launcher.model.secrets import ESSENTIAL, has_password, is_credential, is_secret, names_in
from launcher.plan.jobs import Plan
from launcher.store.given_secrets import known_secrets
from launcher.store.runs import RunRecord, load_pipeline


def secret_names(program: Program, global_vars: Mapping[str, str]) -> list[str]:
    """Every program gets the global variables, and so the secrets among them."""
    values = program.environment.values()
    texts = [program.inline or "", *map(word_text, program.args), *global_vars.values()]
    texts += (value.text for value in values)
    return sorted({*names_in("\n".join(texts)), *(value.text for value in values if value.kind == "host")})


def plain_host_names(program: Program) -> set[str]:
    """Its `host:` values such as a seed or a folder, which a program may rightly report."""
    hosts = {name: each.text for name, each in program.environment.items() if each.kind == "host"}
    credentials = {text for name, text in hosts.items() if is_credential(name) or is_credential(text)}
    return {*hosts.values()} - credentials


def credential_names(program: Program, global_vars: Mapping[str, str]) -> list[str]:
    return sorted({*secret_names(program, global_vars)} - plain_host_names(program))


def may_be_sent_credentials(plan: Plan, task: Task, service: Program) -> bool:
    """Other than its own, by the tasks that it serves."""
    users = plan.users.get(task.name, ()) if task.is_server else (task,)
    theirs = {name for user in users for name in credential_names(user, plan.global_vars)}
    return not theirs.issubset(secret_names(service, plan.global_vars))


def credentials_of(run: RunRecord) -> list[str]:
    """With those of this shell, longest first."""
    pipeline = load_pipeline(run)
    programs = (each for task in pipeline.tasks for each in (task, *task.services))
    names = {name for each in programs for name in credential_names(each, pipeline.global_vars)}
    return known_secrets(run.folder.root, names)


def executor_secret_names(cluster: Cluster) -> list[str]:
    return names_in(repr(cluster.executor))


def shell_secrets() -> tuple[str, ...]:
    names = (name for name, value in os.environ.items() if is_secret(name, value) or has_password(value))
    return tuple(sorted(name for name in names if name.isascii() and name.isidentifier()))


def masked_variables(plan: Plan, program: Program) -> list[str]:
    """The variables of a rank whose values are kept out of its log."""
    from_node = [
        each.text
        for name, each in program.environment.items()
        if each.kind == "runtime" and (is_credential(name) or is_credential(each.text))
    ]
    return [
        *(f"sb_secret_{name}" for name in secret_names(program, plan.global_vars) if name not in ESSENTIAL),
        *(f"{prefix}{name}" for name in from_node for prefix in ("", "sb_node_value_")),
        *plan.shell_secrets,
    ]


def node_variable_names(program: Program) -> list[str]:
    return sorted({value.text for value in program.environment.values() if value.kind == "runtime"})


class PrivateValues(Struct):
    secrets: dict[str, str]
    node_values: dict[str, str]
    global_vars: dict[str, str] = {}

    def records_for(self, program: Program) -> list[str]:
        """The NAME=VALUE records that entry.sh reads. An empty record ends the list."""
        records = [
            f"sb_secret_{name}={self.secrets[name]}" for name in secret_names(program, self.global_vars)
        ]
        known = filter(self.node_values.__contains__, node_variable_names(program))
        return [*records, *(f"sb_node_value_{name}={self.node_values[name]}" for name in known), ""]

    def input_for(self, program: Program) -> str:
        return "".join(f"{record}\0" for record in self.records_for(program))


def private_values(plan: Plan) -> PrivateValues:
    """From this process's environment. In a local run, `runtime:NAME` reads that too."""
    programs = [step.program for job in plan.jobs for step in job.steps]
    names = [name for program in programs for name in secret_names(program, plan.global_vars)]
    known = {**os.environ, **plan.secrets}
    secrets = {name: known[name] for name in (*names, *executor_secret_names(plan.cluster))}
    if not plan.target.is_one_machine:
        return PrivateValues(secrets, {}, plan.global_vars)
    asked = {name for program in programs for name in node_variable_names(program)}
    return PrivateValues(
        secrets, {name: os.environ[name] for name in asked if name in os.environ}, plan.global_vars
    )
