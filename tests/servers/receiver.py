"""Takes webhooks, and appends each to NAME.log as a line of JSON, with whether SECRET signed it.

    receiver.py NAME SECRET

It answers with the status that the file NAME.status holds, or 204 without one. For "hang" it never answers.
"""

import hashlib
import hmac
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

NAME, SECRET = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Keep stderr quiet."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        plan = Path(f"{NAME}.status")
        status = plan.read_text() if plan.exists() else "204"
        signature = "sha256=" + hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()
        headers = {name.lower(): value for name, value in self.headers.items()}
        entry = {
            "at": time.time(),
            "path": self.path,
            "headers": headers,
            "body": json.loads(body),
            "signed": headers.get("x-codeybox-signature") == signature,
            "status": status,
        }
        with open(f"{NAME}.log", "a") as log:
            log.write(json.dumps(entry) + "\n")
        if status == "hang":
            threading.Event().wait()
        self.send_response(int(status))
        self.send_header("Location", "/elsewhere")
        self.end_headers()


with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
