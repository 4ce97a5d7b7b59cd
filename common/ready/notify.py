"""Sends the outcome of a run to Slack, mail, a webhook or any other service that Apprise knows."""

import re
from dataclasses import dataclass

from common.ready.fields import literal_options, one_cpu_process, require
from launcher import SandboxTask, TypedTask


@dataclass
class Notify(TypedTask):
    url_env: str = "APPRISE_URL"
    message: str = ""

    def build(self) -> SandboxTask:
        require(
            re.fullmatch(r"[A-Za-z_]\w*", self.url_env, re.ASCII),
            "url_env",
            "takes the name of a variable, such as APPRISE_URL, never the URL itself, which is a secret",
        )
        return SandboxTask(
            script="common/scripts/notify.py",
            args=[literal_options(message=self.message)],
            reqs=["apprise==2.2.0"],
            environment={"APPRISE_URL": f"host:{self.url_env}"},
            slurm_config=one_cpu_process(),
            when="always",
        )
