"""Reading Slurm's output."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.backends.slurm.queue import Sighting, job_keys, parse_ledger, parse_sacct, parse_squeue
from launcher.model.ranges import format_ranges, parse_ranges

SLURM_LIKE = st.text("0123456789|_[]-%:, \nRUNjob²", max_size=60)


def test_array_spellings_become_one_key_each():
    assert job_keys("12") == ["12"]
    assert job_keys("12_4") == ["12_4"]
    assert job_keys("12_[3-5,9%2]") == ["12_3", "12_4", "12_5", "12_9"]
    assert job_keys("12_[1-7:3]") == ["12_1", "12_4", "12_7"]
    assert job_keys("12.batch") == job_keys("12+0") == []


def test_squeue_gives_true_exit_codes_and_only_this_runs_jobs():
    output = """
7|FAILED|51200|0|n.a.0.1.RUN|NonZeroExitCode
8|CANCELLED|15|0|n.b.0.1.RUN|None
9_[1-2%1]|PENDING|0|2|n.c.0.1.RUN|ReqNodeNotAvail, UnavailableNodes:n[1-2]|x
10|RUNNING|0|0|n.a.0.1.OTHER|None
"""
    waiting = Sighting("PENDING", 0, 2, "ReqNodeNotAvail, UnavailableNodes:n[1-2]|x")
    assert dict(parse_squeue(output, "RUN")) == {
        "7": Sighting("FAILED", 200, 0, "NonZeroExitCode"),
        "8": Sighting("CANCELLED", 143),
        "9_1": waiting,
        "9_2": waiting,
    }


@pytest.mark.parametrize(
    ("printed", "exit_code"),
    [("768", 3), ("3:0", 3), ("9", 137), ("0:9", 137), ("0", 0), ("0:0", 0), ("255:0", 255), ("N/A", 0)],
)
def test_an_exit_code_is_read_as_old_and_new_slurm_print_it(printed, exit_code):
    assert dict(parse_squeue(f"7|FAILED|{printed}|0|n.RUN|None", "RUN")) == {
        "7": Sighting("FAILED", exit_code)
    }


@pytest.mark.parametrize(
    ("state", "is_over"), [("REVOKED", True), ("COMPLETING", False), ("REQUEUED", False)]
)
def test_a_revoked_job_is_over(state, is_over):
    assert dict(parse_squeue(f"7|{state}|0:0|0|n.RUN|None", "RUN"))["7"].is_over == is_over


def test_sacct_states_lose_their_suffix():
    output = "7|CANCELLED by 1000|0:15|n.RUN\n8_3|OUT_OF_MEMORY|1:0|n.RUN\n"
    assert dict(parse_sacct(output, "RUN")) == {
        "7": Sighting("CANCELLED", 143),
        "8_3": Sighting("OUT_OF_MEMORY", 1),
    }


def test_a_ledger_line_counts_only_once_it_is_whole():
    ledger = parse_ledger("job a 0 41 name\njob b 0 4")
    assert ([piece.job_id for piece in ledger.pieces], ledger.is_complete) == (["41"], False)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(SLURM_LIKE, st.integers(0, 255), st.sets(st.integers(0, 40), min_size=1))
def test_noise_between_the_lines_changes_no_job(noise, code, indices):
    """Such as a site's banner. It is no job of this run, because it does not have the run's id."""
    job, keys = f"12_[{format_ranges(indices)}]", [f"12_{index}" for index in indices]
    for parse, line in (
        (parse_squeue, f"{job}|FAILED|{code << 8}|0|n.ours|None"),
        (parse_squeue, f"{job}|FAILED|{code}:0|0|n.ours|None"),
        (parse_sacct, f"{job}|FAILED|{code}:0|n.ours"),
    ):
        assert dict(parse(f"{noise}\n{line}\n{noise}", "ours")) == dict.fromkeys(
            keys, Sighting("FAILED", code)
        )
    ledger = parse_ledger(f"job {noise.replace(' ', '')}\njob a {code} 41 name\nsubmitted\n")
    assert ledger == ([("a", code, "41", "name")], True, None)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(SLURM_LIKE.filter(lambda text: not set(text) & set("|\n")))
def test_an_unreadable_exit_code_does_not_hide_the_state(garbled):
    for parse, line in (
        (parse_squeue, f"7|FAILED|{garbled}|0|RUN|"),
        (parse_sacct, f"7|FAILED|{garbled}|RUN"),
    ):
        assert [(key, sighting.state) for key, sighting in parse(line, "RUN")] == [("7", "FAILED")]


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 40)))
def test_ranges_read_back(numbers):
    assert parse_ranges(format_ranges(numbers)) == sorted(numbers)
