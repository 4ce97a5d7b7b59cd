"""pip's settings, from its configuration files and variables, in pip's order of precedence."""

import configparser
import os
import sys


def variables() -> "dict[str, str]":
    return {name: os.environ[name] for name in sorted(os.environ) if name.startswith("PIP_")}


def _files() -> "list[str]":
    """A later one overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    shared = [f"{each}/pip" for each in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    shared.append("/etc")
    own = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "pip")
    if sys.platform == "darwin":
        shared, support = ["/Library/Application Support/pip"], "~/Library/Application Support/pip"
        own = support if os.path.isdir(os.path.expanduser(support)) else "~/.config/pip"
    user = [] if os.path.exists(named) else [os.path.expanduser(each) for each in ("~/.pip", own)]
    return [*(f"{folder}/pip.conf" for folder in (*shared, *user, sys.prefix)), named]


def read_settings() -> "dict[str, str]":
    """By the name of the option, such as `index-url`. pip skips an empty value."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in filter(os.path.isfile, _files()):
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            return {f"in {path}": "unreadable"}  # no such option is known, so pip runs and reports it
        for section in set(sections).intersection(parser.sections()):
            sections[section].update((_option(name), value) for name, value in parser.items(section))
    given = {_option(name[len("PIP_") :]): value for name, value in variables().items()}
    return {name: value for each in (*sections.values(), given) for name, value in each.items() if value}


def _option(name: str) -> str:
    name = name.lower().replace("_", "-").lstrip("-")
    return "timeout" if name == "default-timeout" else name
