"""Refuses the habits of a script for sbatch that, in a task, would do something else without a word."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, starmap

from launcher.errors import Problem, clip
from launcher.model import sweeps
from launcher.model.pipeline import Program, Resolution
from launcher.plan.jobs import programs_with_tasks

# As for sbatch, a directive counts only before the first command.
_DIRECTIVE = r"\A(?:[ \t]*(?:#(?!SBATCH).*)?\r?\n)*+(#SBATCH\s+-.*)"
# Where a command can begin, outside a comment and a quotation, and the words that may come before its name.
_START = (
    r"""(?m)^(?:(?:[^#"'\n]|"[^"\n]*"|'[^'\n]*')*?[;&|({])??[ \t]*"""
    r"""(?:(?:if|then|else|do|time|exec|env|nohup|\w+=[^\s;&|(]{0,300}+)[ \t]+)*"""
)
_SRUN = _START + r"(?:/[\w/.-]*/)?srun\s"
_CALLED = _START + r"""(?:(?:bash|sh|source|\.) +(?:-\w+ +)*|\./)"?(?:\$\{?SANDBOX_CODE\}?/)?([\w./-]+)"""
_ACTIVATES = _START + (
    r"""(?<!\()((?:source|\.) +(?:"[^"\n]*activate"|\S*activate)(?![^\s;&|])"""
    r"|(?:conda|(?:micro)?mamba) activate\b)"
)
# It makes or leaves the environment, or first asks whether there is one.
_MAY_BE_MEANT = r"-m ?venv|virtualenv|uv (venv|sync)|(conda|mamba) (env )?create|deactivate| -[def] \S*env\b"
# A lone & with nothing after it but the ends of blocks, and remarks.
_ENDS_IN_BACKGROUND = r"(?<![&>|<\\])&(?:[\s;]|(?:done|fi|disown)\b|\w+=\$!|echo [^\n;&|`(]*+)*+\Z"
_QUOTE_OR_COMMENT = r"""(?<!\S)#.*|'[^'\n]*'|"[^"\n]*\""""
_RANK_TEST = r"(?:\[|\(\(|\btest |\bcase ).*(?:RANK|PROCID|LOCALID|NODEID|SANDBOX_NODE\b)"


def sbatch_scripts(resolution: Resolution) -> Iterator[Problem]:
    pipeline = resolution.pipeline

    @cache
    def read(path: str) -> str:
        whole = os.path.join(pipeline.code.root, pipeline.code.extra.get(path, path))
        with suppress(OSError):
            if os.path.isfile(whole) and not (os.path.isabs(path) and resolution.cluster.host):
                with open(whole, errors="replace") as file:
                    return file.read(1 << 16)
        return ""

    for key, program, task in programs_with_tasks(pipeline):
        field = "script" if program.script else "inline"
        named = [program.script] if program.script else re.findall(_CALLED, program.inline or "")
        paths = [path for each in named for path in sweeps.spellings(each, task.sweep)]
        texts = [("inline", program.inline or ""), *((path, read(path)) for path in paths)]
        own = texts[1:] if program.script else texts[:1]  # what `inline` calls may start a server for it
        complaints = chain((_complaint(*each, program) for each in texts), starmap(_left_running, own))
        if message := next(filter(None, complaints), None):
            yield resolution.problem(f"{key}.{field}", message)


def _every_rank_calls_srun(text: str) -> bool:
    """Unless a test of the rank may guard the call."""
    return any(
        re.match(r"(?:time |exec )?srun", call[0]) or not re.search(_RANK_TEST, text[: call.end()])
        for call in re.finditer(_SRUN, text)
    )


def _left_running(name: str, text: str) -> str | None:
    if name.endswith(".py") or "&" not in text:
        return None
    bare = re.sub(_QUOTE_OR_COMMENT, lambda found: "" if found[0][0] == "#" else "_", text)
    if (
        re.search(r"(?<![\w-])wait\b", bare)
        or "trap" in bare
        or not re.search(_ENDS_IN_BACKGROUND, bare[-2000:])
    ):
        return None
    return (
        f"{name} ends while a command runs in the background, which would then be killed unfinished; "
        'remove the &, or `wait "$pid"` for each such command. To get your terminal back, pass --detach'
    )


def _complaint(name: str, text: str, program: Program) -> str | None:
    if "#SBATCH" in text and (directive := re.search(_DIRECTIVE, text)):
        return (
            f"{name} is a script for sbatch, and `{clip(directive[1].strip())}` would have no effect. "
            "Move the #SBATCH lines to slurm_config (nodes, ntasks_per_node, gpus_per_node, time, ...), "
            "and remove `srun` from its commands: the launcher starts the script once for each rank"
        )
    ranks = program.resources.nodes * program.resources.ntasks_per_node
    if ranks > 1 and "srun" in text and not name.endswith(".py") and _every_rank_calls_srun(text):
        return (
            f"{name} calls srun, but the launcher starts it once for each of the {ranks} ranks, so the work "
            "would be done that many times; remove `srun` and its options from the command"
        )
    may_hide_reqs = (program.reqs or program.reqs_file) and "activate" in text and not name.endswith(".py")
    if may_hide_reqs and not re.search(_MAY_BE_MEANT, text) and (found := re.search(_ACTIVATES, text)):
        return (
            f"{name} has `{clip(found[1])}`, after which Python no longer finds the task's reqs. Remove "
            "that, and put the environment's bin/ first in `environment: {PATH: ...}`, so that reqs "
            "are added to it; or remove reqs"
        )
    return None
