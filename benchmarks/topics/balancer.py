"""What `balance: true` adds to a request."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row, benchmark

SERVER = """
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(body), body))

http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["SANDBOX_PORT"])), Handler).serve_forever()
"""
# Both connections are kept alive, which favours the direct one: the balancer connects for each request.
CLIENT = """
import http.client, json, os, statistics, time

urls = os.environ["SANDBOX_SERVICE_LLM_URL"], os.environ["SANDBOX_SERVICE_LLM_URLS"].split(",")[0]
times = {http.client.HTTPConnection(url[len("http://") :]): [] for url in urls}
for _ in range(2000):
    for connection, taken in times.items():
        began = time.perf_counter()
        connection.request("POST", "/", b"x" * 2000)
        assert len(connection.getresponse().read()) == 2000
        taken.append(1000 * (time.perf_counter() - began))
with open(os.environ["SANDBOX_OUTPUT"] + "/medians.json", "w") as file:
    json.dump([statistics.median(taken) for taken in times.values()], file)
"""


@benchmark()
def balancer(bench: Bench) -> Iterator[Row]:
    (bench.root / "server.py").write_text(SERVER)
    (bench.root / "client.py").write_text(CLIENT)
    task = {
        "script": "client.py",
        "services": {"llm": {"script": "server.py", "replicas": 4, "balance": True}},
    }
    run = bench.json("run", bench.pipeline("balanced", {"a": task}))
    balanced, direct = json.loads(Path(run["scratch_dir"], "a/medians.json").read_text())
    work = "A request of 2 kB through the balancer, against a direct one"
    yield Row(work, balanced, direct, "+2 ms", balanced - direct < 2, unit="ms")
