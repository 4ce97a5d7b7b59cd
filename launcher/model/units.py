"""Times, sizes, arrays and signals: from the ways that people write them, and back."""

import math
import re

from launcher.errors import Mistake, quoted
from launcher.model.pipeline import Array, Signal
from launcher.model.ranges import format_ranges

MAX_SHARDS = 100_000
_MAX_INDEX = 2**31 - 1
_AMOUNT = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
_TIME_PART = rf"({_AMOUNT}) ?(d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SIGNALS = ("HUP", "INT", "QUIT", "ABRT", "USR1", "USR2", "ALRM", "TERM", "CONT", "URG", "XCPU", "WINCH")
_SIGNAL_NUMBERS = {"1": "HUP", "2": "INT", "3": "QUIT", "10": "USR1", "12": "USR2", "15": "TERM"}


def _scaled(amount: str, unit: int) -> int:
    """`amount` times `unit`, rounded up, with no floating point in between."""
    whole, _, fraction = amount.partition(".")
    return -(-int(whole + fraction) * unit // int(10 ** len(fraction)))


def parse_integer(text: str, minimum: int = 0, maximum: int = 1_000_000) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text.strip()) or not minimum <= int(text.strip()) <= maximum:
        raise Mistake(f"expected a whole number from {minimum} to {maximum:,}, not {quoted(text)}")
    return int(text.strip())


def parse_number(text: str) -> float:
    spelled_right = re.fullmatch(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text.strip())
    if not spelled_right or not math.isfinite(number := float(text.strip())):
        raise Mistake(f"expected a finite number such as 0.5 or 1e-4, not {quoted(text)}")
    return number


def parse_boolean(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise Mistake(f"expected true or false, not {quoted(text)}")
    return word in ("true", "yes", "on", "1")


def parse_time(text: str, bare_unit: int = 60) -> int:
    """Seconds; 0 is unlimited. Slurm's spellings, in which `1:30` is 90 seconds, or `1h30m`."""
    word = text.strip().lower()
    if word in ("unlimited", "infinite"):
        return 0
    seconds = None
    if re.fullmatch(_AMOUNT, word):
        seconds = _scaled(word, bare_unit)
    elif clock := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", word):
        fields = [int(field) for field in clock[2].split(":")]
        units = (3600, 60, 1) if clock[1] or len(fields) == 3 else (60, 1)
        seconds = int(clock[1] or 0) * 86400 + sum(n * unit for n, unit in zip(fields, units, strict=False))
    elif re.fullmatch(f"(?:{_TIME_PART}){{1,4}}", word):
        seconds = sum(_scaled(amount, _SECONDS[unit[0]]) for amount, unit in re.findall(_TIME_PART, word))
    if seconds is None:
        raise Mistake(f"{quoted(text)} is not a time; write 90m, 45s, 1:30:00 or 1-00:00:00")
    if seconds > 3650 * 86400:
        raise Mistake(f"{quoted(text)} is more than ten years; shorten it")
    return seconds


def parse_age(text: str) -> int:
    """In seconds. No unit is guessed, since an age may decide what is deleted."""
    word = text.strip().lower()
    if word != "0" and re.fullmatch(
        r"[0-9.]+ ?m?|[0-9]+[-:][0-9]+|unlimited|infinite|.*m ?[0-9.]+ ?[dh].*", word
    ):
        raise Mistake(f"{text!r} could be misread; write the unit, as in 30d, 12h or 45min")
    try:
        return parse_time(text, 1)
    except ValueError:
        raise Mistake(f"{text!r} is not an age; write 30d, 12h or 45min") from None


def format_time(seconds: int) -> str:
    if not seconds:
        return "unlimited"
    days, rest = divmod(seconds, 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def slurm_time(seconds: int) -> str:
    """For `--time`, which counts whole minutes."""
    return format_time(-(-seconds // 60) * 60).upper()


def parse_bytes(text: str, bare_unit: int = 1) -> int:
    """Every unit is a power of 1024, as it is to Slurm and Docker."""
    match = re.fullmatch(rf"({_AMOUNT}) ?(?:([kmgt])(?:i?b?)|(b))?", text.strip().lower())
    if not match:
        raise Mistake(f"{quoted(text)} is not a size; write 512M, 16G, 16GB or 16GiB")
    unit = 1024 ** ("kmgt".index(match[2]) + 1) if match[2] else 1 if match[3] else bare_unit
    size = _scaled(match[1], unit)
    if size >= 10**12 << 20:
        raise Mistake(f"{quoted(text)} is more than any machine has; check the unit")
    return size


def parse_mebibytes(text: str) -> int:
    return -(-parse_bytes(text, bare_unit=1 << 20) // (1 << 20))


def format_bytes(size: int) -> str:
    for power, letter in ((40, "T"), (30, "G"), (20, "M"), (10, "K")):
        if size and size % (1 << power) == 0:
            return f"{size >> power}{letter}"
    return str(size)


def parse_array(text: str) -> Array:
    is_spaced = re.search(r"[0-9]\s+[0-9]", text)  # `1 2` must not be read as 12
    ranges, percent, throttle = "".join(text.split()).partition("%")
    indices: set[int] = set()
    total = 0
    for part in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,9}))?)?", part)
        if is_spaced or not match or (percent and not re.fullmatch(r"0*[1-9][0-9]{0,8}", throttle[:20])):
            raise Mistake(f"{quoted(text)} is not an array; write 0-99, 0-99%8, 0-15:4 or 1,4,7")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise Mistake(f"the range {quoted(part)} is empty; count upwards, in steps of 1 or more")
        total += (last - first) // step + 1
        if total > MAX_SHARDS:
            raise Mistake(f"over the limit of {MAX_SHARDS:,} shards; use fewer, larger shards")
        if last > _MAX_INDEX:
            raise Mistake(f"the shard number {last} is too large; stay at or below {_MAX_INDEX:,}")
        indices.update(range(first, last + 1, step))
    return Array(tuple(sorted(indices)), parse_integer(throttle, 1, _MAX_INDEX) if percent else None)


def format_array(array: Array) -> str:
    text = format_ranges(array.indices)
    return f"{text}%{array.throttle}" if array.throttle else text


def parse_signal(text: str) -> Signal:
    name, at, lead = text.strip().partition("@")
    name = name.upper().removeprefix("SIG")
    name = _SIGNAL_NUMBERS.get(name, name)
    if name.startswith(("B:", "R:")):
        raise Mistake(f"the signal always goes to the ranks; drop the {name[:2]!r} from {quoted(text)}")
    if name not in _SIGNALS:
        raise Mistake(
            f"{quoted(text)} is not a usable signal; write USR1@300, or use one of {', '.join(_SIGNALS)}"
        )
    seconds = parse_time(lead, bare_unit=1) if at else 60
    if not 0 < seconds <= 65535:
        raise Mistake(f"{quoted(text)} is out of range; give 1 to 65535 seconds after the @")
    return Signal(name, seconds)
