"""Words, times, sizes, arrays and signals: a right value or a clear error."""

import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.config.syntax.words import quote_word, split_words
from launcher.errors import Mistake
from launcher.model import units
from launcher.model.pipeline import Array, EnvReference, Signal, word_text

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=10).map("".join)


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (units.parse_time, "90", 5400),
        (units.parse_time, "1:30", 90),
        (units.parse_time, "12:30:00", 45000),
        (units.parse_time, "1-00:00:00", 86400),
        (units.parse_time, "1-12", 129600),
        (units.parse_time, "1-2:03", 93780),
        (units.parse_time, "90m", 5400),
        (units.parse_time, "1h 30min", 5400),
        (units.parse_time, "1.1h", 3960),
        (units.parse_time, "UNLIMITED", 0),
        (units.parse_mebibytes, "16G", 16384),
        (units.parse_mebibytes, "16 gb", 16384),
        (units.parse_mebibytes, "1.5GiB", 1536),
        (units.parse_mebibytes, "500", 500),
        (units.parse_mebibytes, "1K", 1),
        (units.parse_mebibytes, "0", 0),
        (units.parse_array, "0-3%2", Array((0, 1, 2, 3), 2)),
        (units.parse_array, "7, 1,4,1", Array((1, 4, 7))),
        (units.parse_array, "0-9:4", Array((0, 4, 8))),
        (units.parse_signal, "sigterm", Signal("TERM", 60)),
        (units.parse_signal, "10@2m", Signal("USR1", 120)),
    ],
)
def test_spellings(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (units.parse_time, ["", "-5", "1:2:3:4", "1h30", "1,5h", "\u0663", "9" * 5000]),
        (units.parse_mebibytes, ["G", "-1", "1,5G", "16Q"]),
        (units.parse_array, ["", "3-1", "1 2", "0-5:0", "0-5%0", "0-5%", "1,", "0-100000"]),
        (units.parse_signal, ["KILL@5", "B:USR1@5", "USR1@0", "USR1@"]),
        (units.parse_number, ["nan", "inf", "1e999", "0,5", "1_0"]),
    ],
)
def test_refused_spellings(parse, texts):
    for text in texts:
        with pytest.raises(Mistake):
            parse(text)


@pytest.mark.parametrize(
    ("parse", "write"),
    [
        (units.parse_time, units.format_time),
        (units.parse_bytes, units.format_bytes),
        (units.parse_array, units.format_array),
        (units.parse_signal, lambda signal: f"{signal.name}@{signal.seconds}"),
        (units.parse_number, repr),
    ],
)
@seeded
@given(text=made_of(*"0159-:,.%@ hmdGe", "iB", "USR1", "²", "99999999999"))
def test_what_is_accepted_is_written_so_that_it_reads_back(parse, write, text):
    try:
        value = parse(text)
    except Mistake as mistake:
        assert len(str(mistake)) > 20
    else:
        assert parse(write(value)) == value


@seeded
@given(made_of(*"ab '\"\\\t#;*é}<"))
def test_words_split_as_shlex_does(text):
    text += "z"
    try:
        expected = shlex.split(text)
    except ValueError:
        with pytest.raises(Mistake, match="no closing"):
            split_words(text)
    else:
        assert list(map(word_text, split_words(text))) == expected


@seeded
@given(made_of(*"a/ '\"\\\n${}", "$A", "${A}", "${A:-", "<<sweep.x>>"))
def test_a_word_is_quoted_so_that_it_splits_back(text):
    try:
        words = split_words(text)
    except Mistake as mistake:
        assert "no closing" in str(mistake) or "another variable" in str(mistake)
    else:
        assert split_words(" ".join(map(quote_word, words))) == words


@pytest.mark.parametrize(
    "text",
    [
        "$SET/x ${SET}y",
        '\'$SET\' \\$SET "$SET" "\\$SET"',
        "${NO:-a} \"${NO:-a b}\" ${NO:-'c d'}",
        "a\\\nb $ 5$",
    ],
)
def test_references_mean_what_they_do_in_bash(text):
    def expanded(part):
        return part if isinstance(part, str) else "value" if part.name == "SET" else part.default

    script = f"SET=value; unset NO; printf '%s\\0' {text}"
    printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout
    assert ["".join(map(expanded, word)) for word in split_words(text)] == printed.split("\0")[:-1]


def test_nothing_else_is_interpreted():
    literal = ["$(id)", "`id`", "*", "{a,b}", "a;b|c>d", "~", "$1", "$$", "${#A}", "#x"]
    assert split_words(" ".join([*literal, "${A:-}"])) == [
        *((word,) for word in literal),
        (EnvReference("A", "", True),),
    ]
