"""A run's results as lines of a table: one for each metric, with its gate."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

from launcher.api.results.params import AFTER_CRASH, flattened, plain_overrides
from launcher.api.run import Status
from launcher.errors import clip, shortened
from launcher.model.options import text_of

METRICS, ITEM = "metrics.json", "item"


class Measurement(NamedTuple):
    """One line of a table: a metric of one item of a run's `results`, with a gate on it if there is one."""

    run: Status
    result: dict[str, Any]
    metric: str = ""
    value: Any = None
    gate: dict[str, Any] | None = None

    @property
    def verdict(self) -> str:
        return "" if self.gate is None else "passed" if self.gate["passed"] else "failed"

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        return (self.gate["min"], self.gate["max"]) if self.gate else (None, None)

    @property
    def reason(self) -> str:
        """Why the gate failed, or why there is no metric."""
        if self.gate:
            return self.gate["reason"] or ""
        return "" if self.metric else self.result["reason"] or ""

    @property
    def run_label(self) -> str:
        """What sets the result apart from those that it is compared with, or else its run's id."""
        return self.differences or str(self.run["run_id"])

    @property
    def differs(self) -> dict[str, Any]:
        return dict(self.result.get("differs", {}))

    @property
    def overrides(self) -> dict[str, str]:
        return plain_overrides(self.result.get("overrides", {}))

    @property
    def params(self) -> dict[str, str]:
        """Those that set it apart, and that its variables and swept values do not show."""
        values, shown = self.result.get("params", {}), self.differs | self.result["sweep"]
        texts = {
            name: text_of(values[name]) for name in self.run.get("differing_params", ()) if name in values
        }
        return {param_title(name, shown): text for name, text in texts.items() if shown.get(name) != text}

    @property
    def differences(self) -> str:
        """The variables that set this result apart from others, and its overrides."""
        return spelled(self.differs | self.overrides | self.params)

    @property
    def point(self) -> str:
        """The sweep's values and the item, or else the shard's number."""
        shard, item = self.result["shard"], self.result.get("item")
        if self.result.get("item_shard") is not None and not self.result["sweep"]:
            item = f"{item} of shard {self.result['item_shard']}"
        values = " ".join(
            [*(f"{name}={value}" for name, value in self.result["sweep"].items()), *filter(None, [item])]
        )
        return values or ("" if shard is None else f"shard {shard}")

    @property
    def settings(self) -> dict[str, str]:
        """The item, the sweep's values, the global variables that set the result apart, and its overrides."""
        swept: dict[str, str] = self.result["sweep"]
        differs = self.differs.items()
        variables = {variable_title(name, swept): value for name, value in differs if value is not None}
        item = {ITEM: self.result["item"]} if self.result.get("item") else {}
        if self.result.get("item_shard") is not None and not swept:
            item["shard"] = str(self.result["item_shard"])
        return {**swept, **item, **variables, **self.overrides, **self.params}

    @property
    def is_final(self) -> bool:
        """Whether its command ran to its end, as did those before it. A gate may then have failed it."""
        has_ended = self.result["state"] == "succeeded" or bool(self.result["gates"])
        return has_ended and AFTER_CRASH not in self.result.get("params", ())

    @property
    def short_value(self) -> str:
        """Rounded for display, unless rounding would make the value equal to its gate's bound."""
        value = self.value
        if isinstance(value, float):
            rounded = f"{value:.6g}"
            return repr(value) if float(rounded) != value and float(rounded) in self.bounds else rounded
        return shortened(text_of(value)) if self.metric or isinstance(value, str) else ""

    @property
    def marked_value(self) -> str:
        if self.is_final or not self.metric:
            return self.short_value
        return f"{self.short_value} ({'so far' if self.result.get('is_current') else 'unfinished'})"

    @property
    def short_bounds(self) -> str:
        sides = zip((">=", "<="), self.bounds, strict=True)
        return ", ".join(f"{sign} {bound:.15g}" for sign, bound in sides if bound is not None)


def variable_title(name: str, swept: Container[str]) -> str:
    return f"global_vars.{name}" if name in swept else name


def param_title(name: str, taken: Container[str]) -> str:
    return f"params.{name}" if name in taken else name


def spelled(values: Mapping[str, str | None]) -> str:
    return " ".join(f"{name}={clip(value, 80)}" for name, value in values.items() if value is not None)


def differences(run: Status) -> str:
    return spelled(run.get("differs", {}))


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def measurements(runs: Iterable[Status]) -> Iterator[Measurement]:
    return (line for run in runs for result in run["results"] for line in measurements_of(run, result))


def measurements_of(run: Status, result: dict[str, Any]) -> list[Measurement]:
    """Gated metrics come first. A task or shard with no metric still has a line, so none goes unseen."""
    metrics = list(flattened(result["metrics"]))
    lines, shown = [], {}
    for gate in result["gates"]:
        name, value = gate["metric"], gate["value"]
        if gate["file"] == METRICS:
            # A gate that found no number has no value, but the task may have reported something by that name.
            if value is None:
                value = next((reported for each, reported in metrics if each == name), None)
            shown[name] = value
        elif value is not None and any(each == name and reported != value for each, reported in metrics):
            name += f" in {gate['file']}"
        lines.append(Measurement(run, result, name, value, gate))
    lines += [
        Measurement(run, result, name, value)
        for name, value in metrics
        if name not in shown or shown[name] != value
    ]
    return lines or [Measurement(run, result)]
