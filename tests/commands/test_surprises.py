"""`run` says where a task will not find what the same command finds at the prompt."""

import pytest

pytestmark = pytest.mark.on("host")


def warnings(project, task, **options):
    said = project.run({"t": task}, **options).stderr.splitlines()
    return "\n".join(line for line in said if line.startswith("warning:"))


def test_files_that_the_code_names_and_that_are_not_shipped(project):
    project.write(".gitignore", "data/*.txt\nlocal.yaml\noutputs\nunnamed\n")
    for name in (
        "data/.gitkeep",
        "data/a.txt",
        "conf/local.yaml",
        "conf/base.yaml",
        "outputs/a",
        "unnamed/a",
    ):
        project.write(name, "x: 1")
    project.write(
        "t.py",
        "import reading  # 'unnamed'\nunnamed = 'outputs', 'conf', 'conf/base.yaml', lambda batch: batch['unnamed']",
    )
    project.write("reading.py", "FILES = 'data/*.txt', './conf/local.yaml', 'conf/absent.yaml'")
    assert "t may read conf/local.yaml, data/a.txt, which" in warnings(project, {"script": "t.py"})
    code = {"include": ["conf/local.yaml"], "exclude": ["data"]}
    assert not warnings(project, {"script": "t.py"}, code=code)
    project.write("../beside/a", "")
    project.write("classes/a/1", "")
    (project.root / "classes/b").mkdir()
    assert "t may read ../beside, classes/b, which" in warnings(project, {"inline": "echo ../beside classes"})


@pytest.mark.on("host", "docker-only", "ssh")
def test_a_container_or_another_host_lacks_a_linked_folder_and_the_shells_variables(project):
    data = project.write("../data/a.txt", "").parent
    (project.root / "data").symlink_to(data)
    task, shell = {"inline": "echo data/*.txt ${LR:-0.1} $HOME"}, {"LR": "5"}
    said = warnings(project, task, env=shell)
    assert ["may read data/a.txt" in said, "reads $LR" in said] == [project.target.name != "host"] * 2
    assert "$HOME" not in said
    task |= {"environment": {"LR": "${oc.env:LR}"}, "slurm_config": {"container_mounts": [f"{data}:{data}"]}}
    assert not project.target.image_kind or not warnings(project, task, env=shell)


@pytest.mark.on("host", "slurm")
def test_a_task_stays_in_its_copy_unless_it_names_the_live_project(project):
    project.write("t.sh", 'cd "$SLURM_SUBMIT_DIR"; [ "$PWD" -ef "$SANDBOX_CODE" ]')
    project.write("notes.txt", "")
    assert not warnings(project, {"inline": f"bash t.sh; cat {project.root}/notes.txt"})
    for task in ({"inline": f"cd {project.root} && true"}, {"script": f"{project.root}/t.sh"}):
        assert "can run later edits" in warnings(project, task)


@pytest.mark.on("docker-only")
def test_an_output_on_no_mount_and_an_input_that_is_named_as_the_container_sees_it(project):
    data = project.write("../data/raw/a", "").parent.parent
    task = {
        "inline": "echo --output-dir /results/x --save /data/x --model /opt/m > /dev/null",
        "slurm_config": {"container_mounts": [f"{data}:/data"]},
        "reuse": {"inputs": ["/data/raw"]},
    }
    [said] = warnings(project, task).splitlines()
    assert "t names /results/x, which is on none of its mounts" in said
    project.write("../data/raw/b", "")
    assert f"{data}/raw" in project.run({"t": task}).task("t")["rerun_because"]


def test_shards_or_runs_that_write_to_one_path(project):
    inline = "echo --output_dir /ck --save /own/<<sweep.n>> --checkpoint /model"
    [said] = warnings(project, {"inline": inline, "sweep": {"n": [1, 2]}}).splitlines()
    assert "2 shards or runs of t name /ck." in said
    project.pipeline({"t": {"inline": "echo --out /ck --out /ck-<<global_vars.n>>"}}, global_vars={"n": 0})
    assert project.launcher("run", "p.yaml", "-m", "n=1,2").stderr.count("shards or runs") == 1
