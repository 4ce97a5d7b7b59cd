"""Sends each prompt to a chat endpoint, and keeps the requests, the replies and their metrics."""

import argparse
import http.client
import io
import json
import os
import re
import signal
import socket
import sys
import time
import urllib.error
import urllib.request
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

KEY = os.environ.get("CHAT_SMOKE_KEY", "").strip()
OUTPUT = Path(os.environ["SANDBOX_OUTPUT"])
LONGEST_REPLY = 16 << 20
WORTH_ANOTHER_TRY = (429, 502, 503, 504)


class Failure(Exception):
    """What went wrong, and what to do."""


class Reply(NamedTuple):
    status: int
    headers: Message
    body: str
    seconds: float


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the key along to wherever it is sent."""

    def redirect_request(self, *_: object) -> None:
        return None


def without_key(text: str) -> str:
    """Some servers repeat the key that they refuse, and JSON has several ways to spell it."""
    spellings = (rf"(?:\\{{0,3}}{re.escape(each)}|\\{{1,2}}u(?i:{ord(each):04x}))" for each in KEY)
    return re.sub("".join(spellings), "[key]", text) if KEY else text


def keep(name: str, **record: object) -> None:
    with (OUTPUT / name).open("a") as file:
        file.write(json.dumps(record) + "\n")


def raise_timeout(*_: object) -> NoReturn:
    raise socket.timeout


def is_own_service(url: str) -> bool:
    lists = (value for name, value in os.environ.items() if re.fullmatch(r"SANDBOX_SERVICE_\w+_URLS", name))
    return any(url.startswith(f"{address}/") for value in lists for address in value.split(","))


def post(options: argparse.Namespace, body: "dict[str, Any]") -> Reply:
    headers = {"Content-Type": "application/json", "User-Agent": "sandbox-launcher"}
    if KEY:
        headers["Authorization"] = f"Bearer {KEY}"
    proxies = urllib.request.ProxyHandler({} if is_own_service(options.url) else None)
    opener = urllib.request.build_opener(NoRedirects, proxies)
    began = time.monotonic()
    # An alarm, since a socket's time-out starts again with every byte that trickles in.
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, options.timeout)
    try:
        try:
            response = opener.open(urllib.request.Request(options.url, json.dumps(body).encode(), headers))
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            text = response.read(LONGEST_REPLY).decode(errors="replace")
            return Reply(response.getcode(), response.headers, text, time.monotonic() - began)
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, socket.timeout) and not cause.args:
            raise Failure(f"timed out: no whole reply in {options.timeout:g} s; raise timeout") from None
        raise Failure(f"no reply from {options.url}: {cause}; check url, and this node's network") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def retry_after(reply: Reply) -> "float | None":
    value = reply.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    date = parsedate_tz(value)
    return max(0.0, mktime_tz(date) - time.time()) if date else None


def advice(reply: Reply, options: argparse.Namespace) -> str:
    if reply.status in (401, 403) and not KEY:
        return "no key was sent; set api_key_env to the name of the variable that holds one"
    if reply.status == 401:
        return f"the key in {options.key_name} was refused"
    if reply.status == 403:
        return f"the key in {options.key_name} may not use this endpoint or model"
    if reply.status == 404:
        return f"either nothing is at {options.url}, or it has no model {options.model!r}"
    if reply.status == 429:
        return "rate limited, or out of quota"
    if 300 <= reply.status < 400:
        return f"redirected to {reply.headers.get('Location')}, which is not followed; correct url"
    return "the server failed" if reply.status >= 500 else "the request was not accepted"


def excerpt(body: str) -> str:
    return " ".join(without_key(body).split())[:300] or "nothing"


def ask(options: argparse.Namespace, number: int, prompt: str, metrics: "dict[str, float]") -> Reply:
    body = {
        "model": options.model,
        "messages": [{"role": "user", "content": prompt}],
        options.max_tokens_field: options.max_tokens,
    }
    attempt = 0
    while True:
        attempt += 1
        metrics["requests"] += 1
        keep("requests.jsonl", prompt=number, attempt=attempt, url=options.url, body=body)
        reply = post(options, body)
        said = {"status": reply.status, "seconds": reply.seconds, "body": without_key(reply.body)}
        keep("replies.jsonl", prompt=number, attempt=attempt, **said)
        if reply.status == 200:
            return reply
        problem = f"HTTP {reply.status}: {advice(reply, options)}"
        if reply.status in WORTH_ANOTHER_TRY:
            asked = retry_after(reply)
            if asked is not None and asked > options.max_wait:
                problem += f"; Retry-After is {asked:.0f} s, and max_wait only {options.max_wait:g} s"
            elif attempt > options.retries:
                problem += f"; gave up after {attempt} request{'s' * (attempt > 1)}"
            else:
                wait = min(2 ** (attempt - 1), options.max_wait) if asked is None else asked
                why = "" if asked is None else ", as Retry-After asks"
                print(f"{problem}; trying again in {wait:.3g} s{why}")
                time.sleep(wait)
                continue
        raise Failure(f"{problem}. The server said: {excerpt(reply.body)}")


def read_answer(reply: Reply) -> "tuple[str, dict[str, Any]]":
    """The model's text, and the token counts."""
    if not reply.body.strip():
        raise Failure("empty reply: HTTP 200 with no body")
    try:
        document = json.loads(reply.body)
        choice = document["choices"][0]
        content = choice["message"].get("content") or ""
        text = (content if isinstance(content, str) else "".join(p.get("text", "") for p in content)).strip()
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Failure(
            f"HTTP 200, but not a chat completion; check url. It was: {excerpt(reply.body)}"
        ) from None
    if not text:
        ending = choice.get("finish_reason")
        hint = "; raise max_tokens, which a reasoning model spends first" if ending == "length" else ""
        raise Failure(f"empty reply: the message has no text (finish_reason: {ending}){hint}")
    usage = document.get("usage")
    return text, usage if isinstance(usage, dict) else {}


def check_settings(options: argparse.Namespace) -> None:
    if not re.match(r"https?://", options.url):
        raise Failure(f"url is {options.url}; does this task have the service that its variable names?")
    if options.key_name and not KEY:
        raise Failure(f"{options.key_name} is empty; export the key in it")
    if not re.fullmatch(r"[!-~]*", KEY):
        raise Failure(
            f"{options.key_name} holds a space, a line break or non-ASCII text; export just the key"
        )


def send_prompts(options: argparse.Namespace, metrics: "dict[str, float]") -> None:
    seconds = []
    for number, prompt in enumerate(options.prompt):
        reply = ask(options, number, prompt, metrics)
        text, usage = read_answer(reply)
        print(f"{options.model} answered in {reply.seconds:.2f} s: {excerpt(text)}")
        seconds.append(reply.seconds)
        metrics.update(
            answered=len(seconds), mean_seconds=sum(seconds) / len(seconds), max_seconds=max(seconds)
        )
        for name in ("prompt_tokens", "completion_tokens"):
            if isinstance(usage.get(name), int):
                metrics[name] = metrics.get(name, 0) + usage[name]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--url", "--model", "--key-name", "--max-tokens-field"):
        parser.add_argument(name, required=True)
    for name, kind in (
        ("--max-tokens", int),
        ("--retries", int),
        ("--timeout", float),
        ("--max-wait", float),
    ):
        parser.add_argument(name, type=kind, required=True)
    parser.add_argument("--prompt", action="append", required=True)
    return parser.parse_args([os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]])


def main() -> None:
    # Python 3.6 takes the C locale for ASCII, here and in the arguments.
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8", "replace", line_buffering=True)
    options = parse_options()
    metrics: dict[str, float] = {"prompts": len(options.prompt), "answered": 0, "requests": 0}
    for name in ("requests.jsonl", "replies.jsonl"):
        (OUTPUT / name).write_text("")
    try:
        check_settings(options)
        send_prompts(options, metrics)
    except Failure as failure:
        sys.exit(without_key(str(failure)))
    finally:
        (OUTPUT / "metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
