"""HTML and SVG in which users' text stays text."""

from datetime import timedelta
from html import escape


class Markup(str):
    """Made by `tag` alone. Any other text is escaped on its way in."""


def tag(name: str, *children: object, css: str = "", **attributes: object) -> Markup:
    pairs = (("class", css), *attributes.items())
    spelled = "".join(f' {key}="{escape(str(value))}"' for key, value in pairs if value != "")
    inside = "".join(each if isinstance(each, Markup) else escape(str(each)) for each in children)
    return Markup(f"<{name}{spelled}>{inside}</{name}>")


def axis(first: str, last: str) -> Markup:
    return tag("div", tag("div", tag("span", first), tag("span", last), css="axis"), css="row")


def duration(seconds: float) -> str:
    return f"{max(seconds, 0):.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
