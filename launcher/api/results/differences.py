"""`launcher diff`: what differs between two runs. Credentials are left out."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from launcher.api.results.code_patch import code_patch
from launcher.api.results.collect import OneRun, collect_results, mixed_versions
from launcher.api.results.columns import columns_of
from launcher.api.results.measurements import measurements
from launcher.api.results.params import flattened, masked_words, outside_states
from launcher.api.run import Run, Status, open_run
from launcher.api.submit.inherited_shell import differing_keys, keys_read
from launcher.api.submit.labelling import Earlier
from launcher.config.fields.dump import to_data
from launcher.errors import InputError
from launcher.model import secrets
from launcher.model.options import text_of
from launcher.model.pipeline import word_text
from launcher.store.attempts import IMPORT, read_commits, read_packages, service_steps, step_folder
from launcher.store.given_secrets import known_secrets
from launcher.store.runs import load_pipeline

SECTIONS = ("settings", "params", "images", "packages", "metrics")


def diff_runs(a: OneRun, b: OneRun) -> dict[str, Any]:
    """What `diff --json` prints. Each of `SECTIONS` is a list of `{key, a, b}`, and `code` is a patch."""
    runs = [open_run(a), open_run(b)]
    known = [value for run in runs for value in known_secrets(run.record.folder.root)]
    documents = [collect_results(run, columns_of([run])) for run in runs]
    taken = tuple(f"tasks.{name}." for run in runs for name in run.record.submissions[0].inherited)
    sides = [_describe(run, document, known, taken) for run, document in zip(runs, documents, strict=True)]
    notes = [*filter(None, map(mixed_versions, documents))]
    notes += [
        f"run {run.run_id} was resumed with overrides; its settings are the last ones"
        for run in runs
        if any(each.overrides for each in run.record.submissions[1:])
    ]
    notes += [f"the shell's {name} differed, and a task reads it" for name in _differing_variables(runs)]
    firsts = [run.record.submissions[0] for run in runs]
    sources = [
        each.started_from if each.inherited else run.run_id for each, run in zip(firsts, runs, strict=True)
    ]
    if taken and sources[0] != sources[1]:
        names = ", ".join(dict.fromkeys(name for each in firsts for name in each.inherited))
        notes.append(f"{names} came from another run; see `launcher diff {sources[0]} {sources[1]}` too")
    patch = ""
    try:
        if runs[0].record.latest.code_hash != runs[1].record.latest.code_hash:
            patch = code_patch(runs[0].code_archive(), runs[1].code_archive(), known)
    except InputError as error:
        notes.append(f"the code differs, but {error}")
    sections = {name: list(_differences(sides[0][name], sides[1][name])) for name in SECTIONS}
    return {
        "a": runs[0].run_id,
        "b": runs[1].run_id,
        **sections,
        "code": patch,
        "notes": list(dict.fromkeys(notes)),
    }


def _differing_variables(runs: list[Run]) -> list[str]:
    """Only hashes are stored, and those of two users cannot be compared."""
    keys = differing_keys(*(run.record.latest.outside_values for run in runs))
    if not keys or any(run.record.visit for run in runs):
        return []
    readers = Earlier(runs[1].record).readers
    read = {key for task in readers.tasks for key in keys_read(runs[1].record, readers, task)}
    return [f"${key.lstrip('$')}" for key in keys if key in read]


def _differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for key in {**a, **b}:
        is_comparable = not key.startswith(IMPORT) or (key in a and key in b)
        if is_comparable and (key in a, a.get(key)) != (key in b, b.get(key)):
            yield {"key": key, "a": a.get(key), "b": b.get(key)}


def _describe(
    run: Run, document: Status, known: list[str], taken: tuple[str, ...]
) -> dict[str, Mapping[str, Any]]:
    provenance, params = document["provenance"], dict[str, dict[str, Any]]()
    for result in document["results"]:
        for name, value in result["params"].items():
            params.setdefault(name, {})[text_of(value)] = value
    facts = {"cluster": document["cluster"]} | {
        key: provenance.get(key) for key in ("runtime", "git_commit", "started_from")
    }
    return {
        "settings": facts | dict(_settings(run, document, known, taken)) | _outside(run),
        "params": {
            name: next(iter(each.values())) if len(each) == 1 else [*each.values()]
            for name, each in params.items()
        },
        "images": provenance["images"],
        "packages": _packages(run),
        "metrics": dict(_metrics(document)),
    }


def _settings(
    run: Run, document: Status, known: list[str], taken: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """By the key that would override it. An earlier release stored the values of credentials.

    `taken` begins the keys of tasks whose outputs one run has from --from: it has none to compare.
    """
    pipeline = load_pipeline(run.record)
    data = to_data(pipeline)
    data["pipeline"]["code"].pop("root", None)
    if run.record.submissions[0].inherited:  # its results have the values that those outputs got
        got = {name: value for name, value in document["global_vars"].items() if value is not None}
        data["pipeline"]["global_vars"] = {**pipeline.global_vars, **got}
    programs = {f"tasks.{task.name}": task for task in pipeline.tasks} | {
        f"services.{each.name}" if each.name in task.uses else f"tasks.{task.name}.services.{each.name}": each
        for task in pipeline.tasks
        for each in task.services
    }
    for key, value in flattened({"job_name": data["job_name"], **data["pipeline"]}):
        if key.startswith(taken):
            continue
        owner, _, name = key.rpartition(".")
        text = text_of(value)
        if name == "args" and owner in programs:
            text = _without_secrets([*map(word_text, programs[owner].args)])
        is_written_out = not re.match("host:|runtime:", text)
        is_secret = is_written_out and secrets.is_secret(name, text.removeprefix("lit:"))
        yield key.removeprefix("tasks."), secrets.MASK if is_secret else secrets.hidden(text, known)


def _outside(run: Run) -> dict[str, str]:
    firsts = (next(iter(task.shards.values())).attempt for task in run.moment.tasks if task.shards)
    return {key: state for at in firsts if at for key, state in outside_states(at).items()}


def _without_secrets(words: list[str]) -> str:
    return " ".join(word if re.fullmatch(r"\S+", word) else shlex.quote(word) for word in masked_words(words))


def _packages(run: Run) -> dict[str, str]:
    """A task's shards may have several versions of a package, if it sweeps them."""
    versions: dict[str, set[str]] = {}
    for task in run.with_services(run.moment.tasks):
        for attempt in filter(None, (shard.attempt for shard in task.shards.values())):
            for step in (None, *service_steps(attempt)):
                owner = ".".join(dict.fromkeys([task.record.name, *(step or "").split(".")[:-1]]))
                for name, _, version in (pin.partition("==") for pin in read_packages(attempt, step)):
                    versions.setdefault(f"{owner}: {name}", set()).add(version)
                if commits := read_commits(step_folder(attempt.path, step)):
                    versions.setdefault(f"{owner}: git commits", set()).update(
                        each[:12] for each in commits.values()
                    )
    return {key: ", ".join(sorted(each)) for key, each in versions.items()}


def _metrics(document: Status) -> Iterator[tuple[str, Any]]:
    seen: dict[str, int | None] = {}
    for line in measurements([document]):
        name, shard = " ".join(filter(None, [line.result["task"], line.point])), line.result["shard"]
        name += f" shard {shard}" * (seen.setdefault(name, shard) != shard)  # a repeat of a point
        yield f"{name}: state", line.result["state"]
        if line.metric:
            yield f"{name}: {line.metric}{' (unfinished)' * (not line.is_final)}", line.value
