"""The scripts share their variables, which shellcheck cannot follow from Python into bash. This does."""

import ast
import re

from launcher.plan.task_data import StepData, TaskData
from tests.support.project import REPOSITORY

SCRIPTS = sorted((REPOSITORY / "launcher/sandbox").rglob("*.sh"))
NAME = r"\bsb_\w+\b"
WRITES = (
    rf"({NAME})(?:\[[^]]*\])? ?\+?=(?!=)",
    rf"\b(?:for|printf -v) ({NAME})",
    rf"\{{({NAME})\}}[<>]+[^&]",
    rf"\bread (?:-\w+ |'' )*(?:\w+ )*({NAME})",
    rf"\bread (?:-\w+ |'' )*({NAME})",
    rf"\+\+({NAME})",
)
PREFIXES = ("sb_outer_", "sb_node_value_", "sb_secret_")  # a variable's name follows


def code_of(script):
    return re.sub(r"(^|\s)#.*", "", script.read_text())


def written_in(text):
    return {name for pattern in WRITES for name in re.findall(pattern, text)}


def written_by_python():
    names = {f"sb_{field}" for data in (TaskData, StepData) for field in data.__struct_fields__}
    for path in (REPOSITORY / "launcher").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "assignments":
                names |= {f"sb_{each.arg}" for each in node.keywords}
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                names |= written_in(node.value) | set(re.findall(rf"({NAME})\(\)", node.value))
            elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_function":
                names.add(getattr(node.args[0], "value", None))
    return names | {"sb_fstab"}  # the agent puts it in enroot's environment


def undefined_in(texts):
    code = "\n".join(texts)
    defined = written_in(code) | set(re.findall(rf"({NAME})\(\)", code)) | written_by_python()
    return {name for name in re.findall(NAME, code) if name not in defined and name not in PREFIXES}


def test_every_variable_and_function_that_a_script_uses_is_defined():
    texts = [code_of(script) for script in SCRIPTS]
    assert undefined_in(texts) == set()
    assert undefined_in([*texts, '((sb_retrys)) && echo "$sb_tsak"']) == {"sb_retrys", "sb_tsak"}


def test_every_field_of_the_task_data_is_read():
    used = set(re.findall(NAME, "\n".join(map(code_of, SCRIPTS))))
    assert {
        f"sb_{field}" for data in (TaskData, StepData) for field in data.__struct_fields__
    } - used == set()
