"""A log shows no secret, also in an image with no Python."""

import json
import os

import pytest

from tests.support.project import REPOSITORY, output_of

MASK = """
sb_lib=$0 sb_tools_path=$1 short=$2 long=$3 sb_masked=(short long)
source "$0/rank/mask.sh"; sb_list_masked_texts; sb_mask <<<"$4"
"""


@pytest.mark.parametrize("path", [os.defpath, "/nowhere"])
def test_a_secret_that_holds_another_is_masked_in_each_spelling(path):
    secret = r'hunter2-a\b"c'
    log = " ".join([secret, repr(secret), json.dumps(secret), "hunter2"])
    shown = output_of("bash", "-c", MASK, REPOSITORY / "launcher/sandbox", path, "hunter2", secret, log)
    assert shown == """*** '***' "***" ***\n"""
