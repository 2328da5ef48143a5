"""Serves a directory, and appends each request's path and headers to a log.

    files.py ADDRESS DIRECTORY LOG [CERTIFICATE KEY]

It prints its base URL as the first line of stdout. ADDRESS is a loopback address.
The path /drip gives one byte a second, for seven seconds, and /redirect?URL redirects to URL.
"""

import ssl
import sys
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

ADDRESS, DIRECTORY, LOG, *TLS = sys.argv[1:]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/redirect?"):
            self.send_response(302)
            self.send_header("Location", self.path.partition("?")[2])
            return self.end_headers()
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
    if TLS:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(TLS[0], TLS[1])
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print(f"{'https' if TLS else 'http'}://{ADDRESS}:{server.server_port}", flush=True)
    server.serve_forever()
