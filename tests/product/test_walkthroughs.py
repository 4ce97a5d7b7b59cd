"""The tutorial and each recipe, followed as a reader would: save the files, type the commands, compare the output.

| In a page                                | The reader here                                          |
| A block after "`NAME`:"                  | saves it as NAME                                         |
| An `sh` block                            | runs it. `# exits with N` names a failing exit code      |
| A `text` block after it                  | looks for its lines, in order. `...` stands for any text |
| `<!-- test: once it runs -->` before it  | repeats it until the job is far enough                   |
| `<!-- test: serves -->`                  | opens the URL that it prints, and presses Ctrl-C         |
| `<!-- test: needs TOOL -->`              | leaves it out on a machine without TOOL                  |
| `<!-- test: real packages -->`           | runs it only in the heavy test, which uses PyPI          |
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from tests.runtimes.tiny_image import private_registry
from tests.support.project import REPOSITORY
from tests.support.targets import has, require, ssh_settings

DOCS = REPOSITORY / "docs"
PAGES = {page.stem: page for page in [DOCS / "tutorial.md", *sorted(DOCS.glob("recipes/*.md"))]}
NEEDS = {
    "tutorial": ("docker", "slurm", "ssh"),
    "sbatch": ("slurm",),
    "caches": ("docker",),
    "debug": ("slurm",),
    "offline": ("slurm", "ssh"),
    "private-registry": ("docker", "registry", "slurm"),
}
BLOCK = re.compile(
    r"(?:`(?P<file>[^`\n]+)`:\n\n|<!-- test: (?P<mode>.*) -->\n)?```(?P<kind>\w+)\n(?P<text>(?s:.*?))^```",
    re.M,
)
TQDM = "__version__ = '4.67.1'\n\ndef tqdm(steps, **options):\n    return steps\n"
DEBUGPY = "import signal\n\nlisten, wait_for_client = print, signal.pause\n"
TENSORBOARD = """
def main():
    import http.server, sys
    port = int(sys.argv[sys.argv.index("--port") + 1])
    http.server.HTTPServer(("127.0.0.1", port), http.server.SimpleHTTPRequestHandler).serve_forever()
"""


def without_what_varies(line):
    line = re.sub(r"\d{8}-\d{6}-[0-9a-f]{6}", "RUN", line)
    line = re.sub(r"(?<= )(\d+m\d+s|\d+(\.\d)?s)(?=  |$)|(?<=127\.0\.0\.1:)\d+", "N", line)
    return " ".join(line.split())


def shows(output, promised):
    lines = map(without_what_varies, output.splitlines())  # an iterator, so they must come in order
    for wanted in map(without_what_varies, promised.splitlines()):
        pattern = ".*".join(re.escape(part.strip()) for part in wanted.split("..."))
        if wanted != "..." and not any(re.fullmatch(pattern, line) for line in lines):
            return False
    return True


class Reader:
    def __init__(self, project, packages, places):
        """`packages` are pip's settings for tasks. `places` replace the page's example names."""
        self.project, self.packages, self.places = project, packages, places
        self.variables = project.folder / "variables"
        self.variables.touch()
        (home := project.folder / "user").mkdir()
        project.environment |= {
            "HOME": str(home),
            "PATH": f"{os.path.dirname(sys.executable)}:{project.environment['PATH']}",
        }
        self.use_profiles({})

    def use_profiles(self, profiles):
        for profile in profiles.values():
            profile |= ssh_settings() if "host" in profile else {}
        profiles = {"local": {"backend": "local"}, "slurm": {"backend": "slurm"}} | profiles
        clusters = {name: each | {"environment": self.packages} for name, each in profiles.items()}
        (self.project.folder / "clusters.yaml").write_text(yaml.safe_dump({"clusters": clusters}))

    def follow(self, page, skipped_modes):
        text = page.read_text()
        for example, real in self.places.items():
            text = text.replace(example, real)
        blocks = list(BLOCK.finditer(text))
        assert any(block["kind"] == "text" for block in blocks), "the page promises no output"
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            if block["kind"] == "sh" and block["mode"] not in skipped_modes:
                promised = following["text"] if following and following["kind"] == "text" else ""
                self.type_in(block["text"], block["mode"], promised)
            elif block["file"] and block["kind"] not in ("sh", "text"):
                self.project.write(block["file"], block["text"])
                if block["file"] == "clusters.yaml":
                    self.use_profiles(yaml.safe_load(block["text"])["clusters"])

    def type_in(self, commands, mode, promised):
        code = int((re.findall(r"# exits with (\d+)", commands) or [0])[0])
        deadline = time.monotonic() + (180 if mode in ("once it runs", "serves") else 0)
        while True:
            status, output = self.browse(commands) if mode == "serves" else self.run(commands)
            if status == code and shows(output, promised):
                return
            assert time.monotonic() < deadline, f"{commands}\nexit {status}, and printed:\n{output}"
            time.sleep(0.5)

    def start(self, commands):
        # Each block has a shell of its own, so the variables that one sets are kept for the next.
        keep = f"set -ae; source {self.variables}; trap 'export -p >{self.variables}' EXIT\n"
        return subprocess.Popen(
            ["bash", "-c", keep + commands],
            cwd=self.project.root,
            env=self.project.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, commands):
        process = self.start(commands)
        try:
            output = process.communicate(timeout=900)[0]
            return process.returncode, output
        finally:
            process.kill()

    def browse(self, command):
        with self.start(command) as process:
            url, status = process.stdout.readline(), 1
            with suppress(OSError, ValueError):
                status = int(build_opener(ProxyHandler({})).open(url.strip(), timeout=60).status != 200)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
            return status, url + process.communicate(timeout=60)[0]


def follow(name, project, packages, skipped_modes):
    require(*NEEDS.get(name, ()))
    places = {"/lustre/me/runs": str(project.folder / "jobs"), "--bind_all": "--host 127.0.0.1"}
    if has("docker"):
        places["python:3.12"] = os.environ["LAUNCHER_TEST_IMAGE"]
    reader = Reader(project, packages, places)
    with ExitStack() as afterwards:
        if name == "private-registry":
            registry = afterwards.enter_context(private_registry(project.folder, "team/train", "1.0"))
            image = f"{registry}/team/train:1.0"
            afterwards.callback(subprocess.run, ["docker", "rmi", image], capture_output=True)
            places["machine registry.example.org"] = f"machine {registry.partition(':')[0]}"
            places["registry.example.org"] = registry
            project.environment["REGISTRY_TOKEN"] = "test-token"
            refused = reader.run(f"launcher run -c true --image {image}")
            assert refused[0] == 3, refused
            if has("enroot"):
                refused = reader.run(f"launcher image pull {image} --cluster slurm --runtime enroot")
                assert refused[0] == 3 and ".credentials" in refused[1], refused
        if name == "debug":  # a hold's name is the user's alone, also among test runs at the same time
            places[" dev"] = hold = f" dev-{os.urandom(4).hex()}"
            afterwards.callback(reader.run, f"launcher hold release{hold} --cluster slurm")
        missing = [f"needs {tool}" for tool in ("enroot", "apptainer") if not has(tool)]
        reader.follow(PAGES[name], [*skipped_modes, *missing])


@pytest.mark.on("host")
@pytest.mark.parametrize("name", [name for name in PAGES if name != "hydra"])
def test_a_page_does_what_it_says(project, index, name):
    index.add("tqdm", "4.67.1", source=TQDM)
    index.add("tensorboard", "2.20.0", source=TENSORBOARD)
    index.add("debugpy", "1.8.0", source=DEBUGPY)
    index.add("setuptools", "80.0")
    project.environment |= {"UV_DEFAULT_INDEX": index.url, "UV_PYTHON": sys.executable, "UV_NO_CONFIG": "1"}
    follow(name, project, index.environment, ["real packages"])


@pytest.mark.heavy
@pytest.mark.on("host")
@pytest.mark.parametrize("name", ["tutorial", "sbatch", "uv", "tensorboard", "hydra"])
def test_a_page_does_what_it_says_with_the_real_packages(project, name):
    follow(name, project, {}, [])


@pytest.mark.parametrize(
    ("promised", "is_shown"),
    [("a  ok  1.0s\n...\nb ... 7", True), ("b ... 7\na ok 1.0s", False), ("a ok", False), ("b ... 8", False)],
)
def test_promised_lines_must_be_whole_and_in_order(promised, is_shown):
    assert shows("a ok 1m02s\nnoise\nb is 7", promised) == is_shown
