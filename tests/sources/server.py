"""A file server on loopback that records its requests, and misbehaves when asked to."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # content by path
        self.requests = []  # the path of each GET
        self.cut = set()  # paths whose connection drops half way
        self.faults = []  # for the next requests in turn: a status, "hang up" or "cut"
        self.retry_after = None
        self.ranges = "checked"  # against If-Range; or "unchecked", or "ignored"
        self.tags_parts = True  # whether a 206 repeats the ETag, which it need not after If-Range
        self.sent_bytes = 0
        self.announce_length = True
        self.half_way = lambda path: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests kill their clients."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(self.path.partition("?")[0])
        if content is None:
            self.send_error(404)
            return None
        tag, start = f'"{hashlib.sha1(content).hexdigest()}"', 0
        heeded = {"checked": self.headers["If-Range"] == tag, "unchecked": True, "ignored": False}
        if self.headers["Range"] and heeded[self.server.ranges]:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if self.server.announce_length:
            self.send_header("Content-Length", str(len(content) - start))
        if self.server.tags_parts or not start:
            self.send_header("ETag", tag)
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return content[start:]

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            self.send_response(fault)
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            self.end_headers()
        elif fault != "hang up" and (content := self.do_HEAD()) is not None:
            self.send(content[: len(content) // 2])
            server.half_way(self.path)
            if fault != "cut" and self.path not in server.cut:
                self.send(content[len(content) // 2 :])

    def send(self, data):
        self.server.sent_bytes += len(data)
        self.wfile.write(data)

    def log_message(self, *_):
        pass
