"""A small server for shared services, and the bash of its users."""

from tests.support.project import awaiting

SERVER = """
    import http.server, os, socket, socketserver

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/die":
                print("out of luck")
                os._exit(7)
            names = "SANDBOX_SERVICE", "SANDBOX_ATTEMPT", "SANDBOX_REPLICA", "CUDA_VISIBLE_DEVICES"
            words = [*(os.environ.get(name) or "-" for name in names), socket.gethostname()]
            body = " ".join(words).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    print("loaded")
    address = os.environ["SANDBOX_HOST"], int(os.environ["SANDBOX_PORT"])
    socketserver.ThreadingTCPServer(address, Handler).serve_forever()
"""
LLM = {"script": "server.py", "ready": {"http": "/health"}}
GET = """python3 -c 'import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())'"""
ASK = f'{GET} "$SANDBOX_SERVICE_LLM_URL" >> "$SANDBOX_OUTPUT/answer"'
KILL = f'{GET} "$SANDBOX_SERVICE_LLM_URL/die"'


def user(*lines, **keys):
    return {"inline": "\n".join(lines or [ASK]), "uses": ["llm"], "needs": []} | keys


def after(path):
    return awaiting(f"$SANDBOX_SCRATCH/{path}")


def services(status):
    return {each["name"]: (each["state"], each["starts"]) for each in status["services"]}
