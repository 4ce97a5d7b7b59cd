"""Sends how the tasks that this task needs have ended. The URL is a secret, so it is never printed."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any


def compose(needs: dict[str, Any], message: str) -> tuple[str, str, bool]:
    """The title, the body, and whether all went well."""
    faults = [
        name for name, need in needs.items() if need["state"] != "succeeded" and not need.get("unneeded")
    ]
    named = faults or [name for name, need in needs.items() if need["state"] == "succeeded"]
    names = ", ".join(named[:3]) + " and more" * (len(named) > 3)
    # Other branches of the run may still fail, so the title names tasks and not the run.
    outcome = f"{names} {'did not succeed' if faults else 'succeeded'}" if named else "nothing failed"
    run = os.environ["SANDBOX_RUN_ID"]
    lines = [
        f"{name}: {need['state']}" + (f" ({need['reason']})" if need["reason"] else "")
        for name, need in needs.items()
    ]
    body = [message, *lines, f"launcher {'why' if faults else 'results'} {run}"]
    return f"{os.environ['SANDBOX_JOB_NAME']}: {outcome}", "\n".join(filter(None, body)), not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--message", default="")
    options = parser.parse_args()
    path = os.environ.get("SANDBOX_NEEDS")
    needs = json.loads(Path(path).read_text(encoding="utf-8", errors="replace")) if path else {}
    title, body, went_well = compose(needs, options.message)

    import logging

    import apprise  # type: ignore[import-not-found]

    logging.disable(logging.CRITICAL)  # its warnings may quote the URL
    sender = apprise.Apprise()
    if not sender.add(os.environ["APPRISE_URL"]) or not len(sender):
        sys.exit(
            "Apprise does not understand the URL; it looks like slack://TOKEN/CHANNEL or json://HOST/PATH"
        )
    kind = apprise.NotifyType.SUCCESS if went_well else apprise.NotifyType.FAILURE
    if not sender.notify(title=title, body=body, notify_type=kind):
        sys.exit("the message was not delivered; check the URL, and that this node can reach the service")
    print(f"sent: {title}")


if __name__ == "__main__":
    main()
