"""A stand-in for the part of GitHub's REST API that gives an issue."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "not-a-real-token-7f3a"
ISSUE_PATH = "/api/v3/repos/o/r/issues/12"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        status, headers, body = self.server.replies.get(self.path, (404, {}, {"message": "Not Found"}))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *unused):
        pass


class GitHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        issue = {"number": 12, "title": "Mean is rounded", "body": "It gives 1\r\nand not 1.5"}
        self.replies, self.requests = {ISSUE_PATH: (200, {}, issue)}, []
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.issue = f"{self.origin}/o/r/issues/12"
        self.env = {
            "GITHUB_SERVER_URL": self.origin,
            "GITHUB_API_URL": f"{self.origin}/api/v3",
            "GH_TOKEN": TOKEN,
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *unused):
        self.shutdown()
        self.server_close()
