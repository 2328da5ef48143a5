"""Serves the repositories in a directory over HTTPS, through git's own backend, to one login.

    git_https.py DIRECTORY CERTIFICATE KEY USER:PASSWORD

It listens on 127.0.0.1 and prints its base URL as the first line of stdout.
"""

import base64
import os
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

DIRECTORY, CERTIFICATE, KEY, LOGIN = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Keep stderr quiet."""

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.headers.get("authorization") != "Basic " + base64.b64encode(LOGIN.encode()).decode():
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": DIRECTORY,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("git-protocol", ""),
            "REMOTE_USER": "tester",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
        }
        reply = subprocess.run(["git", "http-backend"], input=body, env=environment, capture_output=True, check=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n" % len(reply.stdout.partition(b"\r\n\r\n")[2]))
        self.wfile.write(reply.stdout)

    do_POST = do_GET


with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(CERTIFICATE, KEY)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print(f"https://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
