import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import Script, task_row, write_rows

KEY = "sk-do-not-tell"


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.MergeFromString(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = ExportTraceServiceRequest()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_four_services_export_one_trace_and_no_key(alone, models, collector, project, tmp_path):
    tasks = write_rows(tmp_path / "tasks.jsonl", task_row(project))
    output = alone(
        *("run", tasks, "--out", tmp_path / "log", *models.flags(Script())),
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}",
        EXECCRITIC_API_KEY=KEY,
    )
    traces = {
        (attribute.value.string_value, span.trace_id)
        for resource in collector.received.resource_spans
        for attribute in resource.resource.attributes
        if attribute.key == "service.name"
        for scope in resource.scope_spans
        for span in scope.spans
        if span.name not in ("send tasks", "send answers")
    }
    names = ["harness", "judge", "repair-agent", "test-agent"]
    assert sorted(service for service, _ in traces) == [f"execcritic-{name}" for name in names]
    assert len({trace for _, trace in traces}) == 1
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert KEY.encode() not in b"".join([output.encode(), collector.received.SerializeToString(), *files])
