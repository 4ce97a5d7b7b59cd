"""Image names, fuzzed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.images.engine import find_in_engine
from launcher.plan.images import ImageName, is_placeholder, parse_image_name

SEEDED = settings(derandomize=True, deadline=None, max_examples=300)
WORD = st.from_regex(r"[a-z][a-z0-9_-]{0,5}", fullmatch=True)
DIGEST = "sha256:" + "ab" * 32
PIECES = [
    DIGEST,
    f"@{DIGEST}",
    "docker://",
    "dockerd://",
    "docker.io",
    "localhost",
    "sha256:",
    "ab" * 32,
    *"a1./:@#$<é \n",
]


@SEEDED
@given(
    st.sampled_from(["nvcr.io", "localhost", "127.0.0.1:5000"]), st.lists(WORD, min_size=1, max_size=3), WORD
)
def test_each_spelling_gives_back_its_parts(registry, path, tag):
    repository = "/".join(path)
    for prefix in ("", "docker://"):
        for separator in "/#":
            spelled = f"{prefix}{registry}{separator}{repository}:{tag}"
            assert not is_placeholder(spelled)
            assert parse_image_name(spelled) == ImageName(registry, repository, tag, None)


@SEEDED
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_parses_and_only_a_digest_at_its_end_counts(text):
    is_pinned = text.endswith((f"@{DIGEST}", f":{DIGEST}"))
    assert parse_image_name(text).digest == (DIGEST if is_pinned else None)


@pytest.mark.parametrize(
    ("spelled", "expected"),
    [
        ("python", ("docker.io", "library/python", "latest", None)),
        ("index.docker.io/python:3.12", ("docker.io", "library/python", "3.12", None)),
        ("dockerd://vllm/vllm-openai:v1", ("docker.io", "vllm/vllm-openai", "v1", None)),
        ("docker://me@nvcr.io#nvidia/pytorch:25.01", ("nvcr.io", "nvidia/pytorch", "25.01", None)),
        ("localhost:5000/app", ("localhost:5000", "app", "latest", None)),
        (f"python:3.12@{DIGEST}", ("docker.io", "library/python", "3.12", DIGEST)),
        (f"nvcr.io#team/app:{DIGEST}", ("nvcr.io", "team/app", "latest", DIGEST)),
    ],
)
def test_names_as_users_write_them(spelled, expected):
    assert parse_image_name(spelled) == expected


@pytest.mark.on("host")
@pytest.mark.parametrize("is_pushed", [False, True])
def test_a_tag_in_the_containerd_store_is_published_only_if_its_registry_has_it(
    project, monkeypatch, is_pushed
):
    details = '[{"Id": "sha256:ab", "Architecture": "amd64", "RepoDigests": ["mine@sha256:ab"]}]'
    asked = f'[[ $* == "manifest inspect -- mine@sha256:ab" ]] && exit {int(not is_pushed)}'
    project.stand_in("docker", f"{asked}; [[ $1 == image ]] && echo '{details}'")
    monkeypatch.setenv("PATH", project.environment["PATH"])
    assert find_in_engine("mine:dev").is_published == is_pushed
