"""logs --tail and --timestamps."""

import random
from datetime import datetime

import pytest

from launcher.store.logs import Log, LogReader

HOLD = "until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done"


def test_a_tail_is_the_last_lines_of_any_log(tmp_path):
    dice = random.Random(0)
    for _ in range(300):
        lines = [b"x" * dice.choice([0, 1, 9, 4095, 4096, 9000]) + b"\n" for _ in range(dice.randrange(8))]
        lines += [b"unfinished"] * dice.randrange(2)
        (tmp_path / "log").write_bytes(b"".join(lines))
        count = dice.randrange(10)
        chunks = LogReader(count).read(Log(tmp_path / "log", "a", 0, 1, None, 0), complete=True)
        assert b"".join(chunks) == b"".join(lines[max(0, len(lines) - count) :])


@pytest.mark.on("host", "ssh")
def test_the_tail_of_a_large_log_is_followed_with_its_times_and_not_downloaded(project):
    inline = f"""
        seq 8000000; date +early\\ %s; sleep 4; date +late\\ %s; sleep 1.5; echo yes > "$SANDBOX_OUTPUT/printed"
        {HOLD}; echo last
    """
    status = project.detach({"a": {"inline": inline}})
    project.await_output(status, "a/printed")
    assert project.logs(status.id, "--tail=3").splitlines()[0] == "8000000"
    for line in project.logs(status.id, "--tail=2", "--timestamps").splitlines():
        stamp, _, written = line.split()
        assert 0 <= datetime.fromisoformat(stamp).timestamp() - int(written) < 4
    following = project.start("logs", status.id, "--tail=1", "--follow")
    assert following.stdout.readline().startswith("[a] late ")
    (status.scratch / "go").touch()
    assert following.communicate(timeout=120)[0] == "[a] last\n"
    assert bool(list(project.home.rglob("rank-0.log"))) == (project.target.name == "host")
