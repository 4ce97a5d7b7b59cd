"""The barrier at a size that the test cluster does not have: each node is one bash process."""

import subprocess
from collections import Counter

from tests.support.project import REPOSITORY, eventually, output_of

NODES = 512
NODE = """
source "$0/lib/records.sh"; source "$0/rank/barrier.sh"
sb_step_dir=$PWD sb_attempt_dir=$PWD sb_key=job sb_nodes=$1
eval "real_$(declare -f sb_count_files)"
sb_count_files() { echo "$sb_node ${1##*/}" >> listings; real_sb_count_files "$@"; }
sleep() { echo "$1" >> pauses; command sleep "$1"; }
for sb_node in "${@:2}"; do (sb_await_nodes && set -- barrier/*node-* && echo $# > "passed/$sb_node") & done
wait
"""


def test_512_nodes_wait_without_all_listing_every_nodes_file(tmp_path):
    (tmp_path / "barrier/open").mkdir(parents=True)
    (tmp_path / "passed").mkdir()
    command = ["bash", "-c", NODE, REPOSITORY / "launcher/sandbox", str(NODES)]
    with subprocess.Popen([*command, *map(str, range(NODES - 1))], cwd=tmp_path) as early:
        try:
            eventually(lambda: len(list(tmp_path.glob("barrier/*.node-*"))) == NODES - 1, "the early nodes")
            assert list((tmp_path / "passed").iterdir()) == []
        finally:
            subprocess.run([*command, str(NODES - 1)], cwd=tmp_path, check=True)
    assert early.returncode == 0
    assert [path.read_text() for path in (tmp_path / "passed").iterdir()] == [f"{NODES}\n"] * NODES
    listings = Counter((tmp_path / "listings").read_text().splitlines())
    assert {listings[f"{node} barrier"] for node in range(1, NODES)} == {1}
    assert min(map(float, (tmp_path / "pauses").read_text().split())) > 0.5


def test_a_rank_that_leaves_just_as_they_are_counted_does_not_hide_the_others(tmp_path):
    """The last rank to leave deletes the node's folder. A broken link is listed, and then found to be gone."""
    (tmp_path / "here-1").symlink_to("gone")
    (tmp_path / "here-2").touch()
    count = 'source "$0/lib/records.sh"; for each in "here-*" "none-*" here-2 none; do sb_count_files "$1" "$each"; echo $sb_count; done'
    assert output_of("bash", "-c", count, REPOSITORY / "launcher/sandbox", tmp_path).split() == [
        "2",
        "0",
        "1",
        "0",
    ]
