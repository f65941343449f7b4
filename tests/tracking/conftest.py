"""Offline runs read back from their files, and a mock of W&B's server on the loopback address."""

import gzip
import json
import os
import struct
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from osr_bench.tracking import wandb_client

BLOCK_SIZE, HEADER_SIZE = 32768, 7


def parse_records(data):
    """The file is a LevelDB log: blocks of chunks, of which kinds 1 and 4 end a record."""
    position, pending = HEADER_SIZE, b""
    while position + HEADER_SIZE <= len(data):
        if (remaining := -position % BLOCK_SIZE) and remaining < HEADER_SIZE:
            position += remaining
            continue
        _, size, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER_SIZE : position + HEADER_SIZE + size]
        position += HEADER_SIZE + size
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class StoredRun:
    def __init__(self, file):
        self.directory, self.records = file.parent, defaultdict(list)
        for record in parse_records(file.read_bytes()):
            kind = record.WhichOneof("record_type")
            self.records[kind].append(getattr(record, kind))
        self.start, self.last = self.records["run"][0], self.records["run"][-1]
        self.config = decode_items(self.start.config.update)
        self.config |= decode_items(item for record in self.records["config"] for item in record.update)
        self.history = [decode_items(record.item) for record in self.records["history"]]
        self.summary = decode_items(item for record in self.records["summary"] for item in record.update)
        self.exit_codes = [record.exit_code for record in self.records["exit"]]

    def get_column(self, name):
        return [row[name] for row in self.history if name in row]


@pytest.fixture
def read_runs():
    """A function that returns the offline runs under a directory."""
    return lambda directory: [StoredRun(file) for file in sorted(directory.glob("**/offline-run-*/*.wandb"))]


class MockServer(ThreadingHTTPServer):
    """Accepts every run and view. A request that contains `failing_text` gets a 503."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests, self.failing_text = f"http://127.0.0.1:{self.server_port}", [], None
        self.project_runs = []

    def find_requests(self, text):
        return [json.loads(body) for path, body in self.requests if text in path + body]

    def create_response(self, request):
        query, variables = request.get("query", ""), request.get("variables") or {}
        if "upsertBucket" in query:
            project = {"name": "osr_bench", "entity": {"name": "team"}}
            bucket = {"id": "1", "name": variables.get("name"), "project": project}
            return {"upsertBucket": {"bucket": bucket}}
        if "upsertView" in query:
            return {"upsertView": {"view": {"id": "1", "name": "nw-abc-v"}}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        viewer = {"id": "1", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = (gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body).decode()
        server = self.server
        server.requests.append((self.path, body))
        is_failing = server.failing_text is not None and server.failing_text in self.path + body
        response = {"data": server.create_response(json.loads(body))} if self.path == "/graphql" else {}
        content = json.dumps(response).encode()
        self.send_response(503 if is_failing else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(workspace, monkeypatch):
    """Every URL that the client uses points to this server."""
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB__STATS_COREWEAVE_METADATA_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.delenv("NETRC", raising=False)
        wandb_client.log_once.cache_clear()
        try:
            yield server
            wandb.teardown()  # The client reads its environment once.
        finally:
            server.shutdown()
    os.environ.pop("WANDB_SERVICE", None)


@pytest.fixture
def api_key(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
