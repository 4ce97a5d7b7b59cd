"""`env_vars`, at its levels. The prefixes mean the same in a pipeline."""

from launcher.config.nel.sections import Placed, Section


def environment_of(*levels: Section) -> dict[str, Placed]:
    """Weakest first."""
    found = {}
    for variables in (level.section("env_vars") for level in levels):
        for name, value in variables.data.items():
            if isinstance(value, str) and value.startswith(("lit:", "host:", "runtime:")):
                found[name] = variables.placed(name, value)
            else:  # the value may be a secret, so it is not shown
                fix = "host:NAME for a variable of this shell, lit:TEXT, or runtime:NAME for one of the node"
                variables.refuse(name, f"the value needs a prefix; write {fix}")
    return found
