"""`docker exec` through the SDK, as a program: enter.py CONTAINER terminal|pipes COMMAND..."""

import sys

from launcher.errors import LauncherError
from launcher.runtimes.docker.engine import Engine
from launcher.runtimes.docker.terminal import relay_streams


def main() -> None:
    container, mode, *command = sys.argv[1:]
    engine = Engine()
    is_terminal = mode == "terminal"
    try:
        with engine.explained("enter the container"):
            visit = engine.client.exec_create(container, command, stdin=True, tty=is_terminal)["Id"]
            connection = engine.client.exec_start(visit, tty=is_terminal, socket=True)
            relay_streams(connection, is_terminal, lambda **size: engine.client.exec_resize(visit, **size))
            sys.exit(engine.client.exec_inspect(visit)["ExitCode"])
    except KeyboardInterrupt:
        sys.exit(130)
    except LauncherError as error:
        print(f"launcher: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
