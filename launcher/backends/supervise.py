"""The entry point of a supervisor that is started as a new process. It reads `Orders` from stdin."""

import json
import sys

import msgspec

from launcher.backends import get_backend
from launcher.backends.local import LocalBackend
from launcher.backends.local.detach import supervise_as_orphan
from launcher.backends.local.supervisor import Orders


def main() -> None:
    orders = msgspec.convert(json.load(sys.stdin), Orders)
    backend = get_backend(orders.plan.cluster)
    assert isinstance(backend, LocalBackend)
    supervise_as_orphan(orders, backend.start_node)
