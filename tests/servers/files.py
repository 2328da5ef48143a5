"""Serves a directory, and appends each request's path and headers to a log.

    files.py ADDRESS DIRECTORY LOG

It prints its base URL as the first line of stdout. ADDRESS is a loopback address.
The path /drip gives one byte a second, for seven seconds.
"""

import sys
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

ADDRESS, DIRECTORY, LOG = sys.argv[1:]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != "/drip":
            return super().do_GET()
        self.send_response(200)
        self.end_headers()
        for _ in range(7):
            time.sleep(1)
            self.wfile.write(b".")

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        with open(LOG, "a") as log:
            print(self.command, self.path, dict(self.headers), file=log)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep stderr quiet."""


with ThreadingHTTPServer((ADDRESS, 0), partial(Handler, directory=DIRECTORY)) as server:
    print(f"http://{ADDRESS}:{server.server_port}", flush=True)
    server.serve_forever()
