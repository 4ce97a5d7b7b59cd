"""What a second user of the machine can read and reach, and that two users can share a job_dir."""

import hashlib
import os
import re
import urllib.request
from pathlib import Path

import pytest

from tests.runtimes.tiny_image import Repository
from tests.support.project import AWAIT_GO, COMMAND, eventually
from tests.support.targets import has, require
from tests.support.teammate import as_teammate, teammates_settings

PIPELINE = """
    pipeline:
      global_vars: {api_key: STEM-global, lr: 0.1}
      code: {include: [.env]}
      tasks:
        a:
          environment:
            A: host:A
            WANDB_API_KEY: ${oc.env:T}
            HEADER: lit:Bearer ${oc.env:API_TOKEN}
            DB_PASSWORD: STEM-written
            CUSTOM_KEY: <<global_vars.api_key>>
          services:
            db: {inline: sleep 600, ready: {command: 'echo "$A"'}}
          inline: |
            set -x
            printf '%s\\n' "$A" "$WANDB_API_KEY" "$HEADER" "$DB_PASSWORD" "$CUSTOM_KEY" "$HF_TOKEN" "$SITE_TOKEN" \\
              <<global_vars.api_key>> "$SANDBOX_VAR_api_key" | sha256sum > "$SANDBOX_OUTPUT/digest"
            test -s .env -a -s keys.json -a ! -e .aws -a ! -e login
            set +x
            printf %s "${A::9}"; sleep 0.1; echo "${A:9} in two writes, and ${INHERITED_TOKEN-}"
            echo '{"loss": 1}' > "$SANDBOX_OUTPUT/metrics.json"
            ((SANDBOX_ATTEMPT > 1)) || AWAIT_GO
            ((SANDBOX_ATTEMPT > 1))
        b:
          reuse: {code: []}
          needs: []
          inline: cat "$SANDBOX_PROVENANCE" > "$SANDBOX_OUTPUT/for-export"; echo '{"n":1}' > "$SANDBOX_OUTPUT/metrics.json"
"""


@pytest.fixture
def shared(project):
    """A job_dir as a group has it, used with the usual umask."""
    folder = project.folder / "shared"
    folder.mkdir()
    folder.chmod(0o3777)
    before = os.umask(0o022)
    yield folder
    os.umask(before)


@pytest.mark.on("host", "docker", "pyxis", "ssh", "hold-only")
def test_no_planted_credential_is_found_by_a_teammate_or_in_what_the_launcher_says(project, shared):
    stem = f"planted{os.urandom(6).hex()}"
    project.root.chmod(0o755)
    project.profile(job_dir=str(shared), environment={"SITE_TOKEN": f"{stem}-profile"})
    project.write("p.yaml", PIPELINE.replace("STEM", stem).replace("AWAIT_GO", AWAIT_GO))
    for name in (".env", ".aws/credentials", "../.netrc", "keys.json"):
        project.write(name, f"{stem}-file")
    (project.root / "keys.json").chmod(0o600)
    (project.root / "login").symlink_to(project.folder / ".netrc")
    shell = {name: f"{stem}-{name}" for name in ("T", "API_TOKEN", "INHERITED_TOKEN")} | {
        "A": f"{stem}'s {stem}"
    }
    override, said = f"a.environment.HF_TOKEN={stem}-override", []

    def launcher(*arguments, **options):
        done = project.launcher(*arguments, env=shell, **options)
        said.append(done.stdout + done.stderr)
        return done.stdout

    def digest(wandb, token, key=f"{stem}-global"):
        values = [shell["A"], wandb, f"Bearer {stem}-API_TOKEN", f"{stem}-written", key, token]
        values += [f"{stem}-profile", key, key]
        return hashlib.sha256("".join(f"{each}\n" for each in values).encode()).hexdigest()

    def search():
        places = f"{shared} {project.home} /proc/[0-9]*/{{cmdline,environ}}"
        # Through a pipe, or grep would find its own command line.
        return as_teammate(f"grep -rsal -f <(echo {stem}) {places}")

    launcher("plan", "p.yaml", override)
    launcher("plan", "p.yaml", override, "--json", "--origins")
    launcher("plan", "p.yaml", override, "--origins")
    status = project.json("run", "p.yaml", override, "--detach", env=shell)
    project.await_output(status, "a/metrics.json")
    assert status.read("a/digest").split()[0] == digest(f"{stem}-T", f"{stem}-override")
    (shared / "bait").write_text(stem)
    assert search() == f"{shared}/bait\n"
    (shared / "bait").unlink()
    (status.scratch / "go").touch()
    launcher("wait", status.id, expect=1)
    assert "***" in project.launcher("why", status.id, expect=None).stdout  # in a shell that has none of them
    assert "*** in two writes" in as_teammate(f"cat {shared}/{status.id}/records/tasks/a/0/1/rank-0.log")

    assert "no T;" in project.launcher("resume", status.id, expect=2).stderr
    shell["T"] = f"{stem}-rotated"
    launcher("resume", status.id, f"a.environment.HF_TOKEN={stem}-again")
    assert status.read("a/digest").split()[0] == digest(f"{stem}-rotated", f"{stem}-again")
    launcher("resume", status.id, "--rerun", "a", "--rerun", "b", "lr=0.3")
    assert status.read("a/digest").split()[0] == digest(f"{stem}-rotated", f"{stem}-again")
    launcher("resume", status.id, "--rerun", "a", "--rerun", "b", f"api_key={stem}-new")
    assert status.read("a/digest").split()[0] == digest(f"{stem}-rotated", f"{stem}-again", f"{stem}-new")
    launcher("run", "p.yaml", "--only", "b", f"api_key={stem}-other", "lr=0.2")
    for words in (["--json"], ["--csv"], ["--html", "../report.html"], ["--fetch", "../fetched"]):
        launcher("results", *project.run_ids(), *words)
    launcher("diff", status.id, "last")
    launcher("ls")
    launcher("status", status.id, "--json")
    launcher("logs", status.id)
    said += [path.read_text() for path in project.folder.glob("fetched/**/*") if path.is_file()]
    assert "api_key" in status.read("b/for-export")  # the exporters take their parameters from this
    assert [each for each in (*said, (project.folder / "report.html").read_text()) if stem in each] == []
    assert search() == ""


@pytest.mark.on("host")
def test_a_stored_pipeline_runs_again_with_its_written_secret_and_text_stays_text(project):
    value = 'it\'s $(touch pwned) \\ "x"'
    task = {
        "script": "show.sh",
        "args": ["--key=${oc.env:API_KEY}"],
        "environment": {"HF_TOKEN": f"lit:{value}"},
    }
    project.write("show.sh", 'printf "%s\\n" "$1" "$HF_TOKEN" > "$SANDBOX_OUTPUT/got"')
    first = project.run({"a": task}, env={"API_KEY": value})
    again = project.json("run", Path(first["run_dir"], "pipeline.yaml"), env={"API_KEY": value})
    assert first.read("a/got") == again.read("a/got") == f"--key={value}\n{value}"
    project.pipeline({"a": {"inline": "echo ${oc.env:API_KEY}"}})
    assert "would interpret" in project.launcher("run", "p.yaml", expect=2, env={"API_KEY": value}).stderr


@pytest.mark.on("host")
def test_resume_changes_a_variable_that_a_credential_is_made_of(project):
    task = {
        "inline": 'echo "$HF_TOKEN" > "$SANDBOX_OUTPUT/got"',
        "environment": {"HF_TOKEN": "<<global_vars.v>>"},
    }
    status = project.run({"a": task}, global_vars={"v": "first-value"})
    resumed = project.launcher("resume", status.id, "--rerun", "a", "v=second-value")
    assert status.read("a/got") == "second-value"
    assert (
        "-value"
        not in resumed.stderr + resumed.stdout + project.launcher("results", status.id, "--json").stdout
    )


@pytest.mark.on("host")
def test_results_hides_a_credential_that_an_earlier_release_stored(project):
    status = project.run({"a": {"inline": "true"}}, global_vars={"api_key": "none"})
    stored = Path(status["run_dir"], "submissions/1/pipeline.json")
    stored.write_text(stored.read_text().replace('"api_key":"none"', '"api_key":"hunter2"'))
    shown = project.launcher("results", status.id, "--json").stdout
    assert '"api_key": "***"' in shown and "hunter2" not in shown


@pytest.mark.on("host")
@pytest.mark.parametrize(
    ("value", "length"), [("db://me:hunter2@localhost/x", 7), ('{"key":"hunter2", "type": "public"}', 7)]
)
def test_the_password_or_key_in_a_secret_is_masked_on_its_own(project, value, length):
    task = {"inline": f'echo "$DB"; echo "${{DB:8:{length}}}"', "environment": {"DB": "host:DB"}}
    status = project.run({"a": task}, env={"DB": value})
    assert project.logs(status.id).split() == ["***", "***"]


@pytest.mark.on("host")
def test_a_log_is_masked_in_a_sandbox_with_no_python(project):
    project.stand_in("python3", "exit 127")
    task = {"inline": 'echo "one $A two"; printf %s "$A"', "environment": {"A": "host:A"}}
    status = project.run({"a": task}, env={"A": "first line\nsecond[*]line"})
    assert project.logs(status.id).rstrip() == "one ***\n*** two\n***\n***"


@pytest.mark.on("host")
def test_an_executors_credential_reaches_it_and_is_in_no_record(project, shared):
    require("nemo", "docker")
    value = f"planted{os.urandom(6).hex()}"
    fields = {"domainname": f"${{oc.env:CLIENT_SECRET,{value}}}"}  # a field that the task can see
    executor = {"_target_": "nemo_run.DockerExecutor", "additional_kwargs": fields}
    container = {"container": os.environ["LAUNCHER_TEST_IMAGE"]}
    project.profile(backend="nemo", executor=executor, slurm_config=container, job_dir=str(shared))
    inline = 'sha256sum < /proc/sys/kernel/domainname > "$SANDBOX_OUTPUT/digest"; ((SANDBOX_ATTEMPT > 1))'
    status = project.run({"a": {"inline": inline}}, expect=1)
    resumed = project.launcher("resume", status.id, "--json")
    assert status.read("a/digest").split()[0] == hashlib.sha256(f"{value}\n".encode()).hexdigest()
    assert value not in resumed.stdout + resumed.stderr
    assert as_teammate(f"grep -rsal {value} {shared} {project.home}") == ""


@pytest.mark.on("host", "slurm-only")
def test_forward_waits_for_the_install_and_serves_only_its_owner(project, index):
    index.add("app", "1.0")
    index.hold_from = 1
    project.write("page.txt", "only mine")
    web = {"inline": 'python -m http.server --bind 127.0.0.1 "$SANDBOX_PORT"', "reqs": "app"}
    status = project.detach(
        {"a": {"inline": AWAIT_GO, "services": {"web": web}, "environment": index.environment}}
    )
    forward = project.start("forward", status.id, "a", "web")
    assert "waiting for task a" in forward.stderr.readline()
    index.release.set()
    url = forward.stdout.readline().strip() + "/page.txt"
    eventually(lambda: project.json("status", status.id).task("a")["services"][0]["url"], "the service")
    assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read() == b"only mine"
    assert "only mine" not in as_teammate(f"curl -s --noproxy '*' {url}")
    assert "another user" in forward.stderr.readline()
    (status.scratch / "go").touch()
    assert forward.wait(60) == 0


@pytest.mark.on("slurm-only")
def test_two_users_share_a_job_dir_with_pinned_requirements_and_images(project, shared, index):
    index.add("app", "1.0")
    tasks = {"a": {"reqs": "app==1.0", "inline": "app", "environment": index.environment, "reuse": True}}
    tasks["b"] = {"inline": "sleep 1.5", "stall": "5m", "needs": []}  # it brings py-spy along
    if has("pyxis") and has("registry"):
        repository = Repository(os.environ["LAUNCHER_TEST_REGISTRY"], f"tests/{os.urandom(6).hex()}")
        repository.push("v1", "one")
        tasks["c"] = {
            "inline": "cat /version",
            "slurm_config": {"container": f"{repository.name}:v1"},
            "needs": [],
        }
    project.profile(job_dir=str(shared))
    mine = project.run(tasks)
    variables = (
        f"LAUNCHER_HOME={shared}/home LAUNCHER_CLUSTERS={project.folder}/clusters.yaml ENROOT_ALLOW_HTTP=y"
    )

    def theirs(words):
        said = as_teammate(
            f"umask 022; cd {project.root}; {variables} {' '.join(COMMAND)} {words}; echo exit $?"
        )
        assert said.endswith("exit 0\n"), said
        return said

    project.root.chmod(0o755)
    try:
        theirs("run p.yaml")
        theirs("run p.yaml --only a --no-reuse")
        assert len(index.downloads) == 2  # once for each user
        assert re.search(r"\.user-\d+/cache/reqs", theirs("gc"))
    finally:
        as_teammate(f"rm -rf {shared}/* {shared}/.[a-z]*")
    assert project.json("run", "p.yaml", "--only", "a").task("a")["reused_from"] == mine.id


@pytest.mark.on("host", "ssh")
def test_a_service_that_may_be_sent_a_credential_has_a_private_log(project, shared):
    project.profile(job_dir=str(shared))
    sent = '"$SANDBOX_SCRATCH/request"'
    logging = f"until cat {sent} 2>/dev/null; do sleep 0.1; done; touch {sent}-$SANDBOX_SERVICE; sleep 600"
    service = {"inline": logging, "ready": {"command": "true"}}
    own = {"inherits": service, "apart": service | {"inherit": False}}
    task = {
        "inline": f"""echo "key $KEY, $KEY" > new; mv new {sent}
            until [[ -e {sent}-apart && -e {sent}-common ]]; do sleep 0.1; done; echo done""",
        "environment": {"KEY": "host:MY_TOKEN"},
        "services": own,
        "uses": ["common"],
    }
    run = project.run({"a": task}, services={"common": service}, env={"MY_TOKEN": "zq81hunter2zq"})
    logs = {log.parent.name: log for log in (shared / run.id).glob("records/**/services/*/rank-0.log")}
    readable = {name: bool(log.stat().st_mode & 0o044) for name, log in logs.items()}
    assert readable == {"inherits.0": True, "apart.0": False, "common.0": False}
    assert {logs[name].read_text() for name in ("apart.0", "common.0")} == {f"key {'*' * 13}, {'*' * 13}\n"}
    logs["apart.0"].chmod(0)  # as a teammate finds it
    assert (
        "done"
        in project.launcher(
            "logs", shared / run.id, env={"LAUNCHER_HOME": str(project.folder / "other")}
        ).stdout
    )


@pytest.mark.on("ssh")
def test_a_user_who_does_not_own_the_job_dir_can_submit_over_ssh(project, shared):
    project.profile(job_dir=str(shared), **teammates_settings())
    try:
        for _ in range(2):
            os.utime(shared, (1, 1))
            project.run({"a": {"inline": "true"}})
    finally:
        as_teammate(f"chmod -R u+w {shared}/; rm -rf {shared}/* {shared}/.[!.]*")


@pytest.mark.on("host")
def test_a_report_that_holds_a_credential_becomes_private(project, shared):
    inline = """cd "$SANDBOX_OUTPUT"; echo "{\\"note\\": \\"$KEY\\"}" > params.json; echo {} > metrics.json"""
    run = project.run(
        {"a": {"inline": inline, "environment": {"KEY": "host:MY_TOKEN"}}}, env={"MY_TOKEN": "zq81hunter2zq"}
    )
    assert [
        (run.scratch / "a" / name).stat().st_mode & 0o777 for name in ("params.json", "metrics.json")
    ] == [0o600, 0o644]
