"""Image names, fuzzed."""

from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.plan.images import ImageName, is_placeholder, parse_image_name

SEEDED = settings(derandomize=True, deadline=None, max_examples=300)
WORD = st.from_regex(r"[a-z][a-z0-9_-]{0,5}", fullmatch=True)
PIECES = ["docker://", "dockerd://", "docker.io", "localhost", "sha256:", "ab" * 32, *"a1./:@#$<é \n"]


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
def test_no_text_breaks_the_parser_or_gains_a_digest(text):
    name = parse_image_name(text)
    assert name.tag
    assert name.digest is None or name.digest in text
