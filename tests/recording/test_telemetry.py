"""The application's providers are global, so each of these runs a program of its own."""

import json
import subprocess
import sys
import time

import httpx2
import pytest
import servers

from testkit import ROOT
from testkit.chats import outline

PROGRAM = """
import json, os, contextlib
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from testkit.agents import Shop
from testkit.shop import *
from agentguard import Guard

sure = Guard(ScriptedModel(refund(5, note="jo@example.com"), "Done."))
sure.decide(ASK, TOOLS)
exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
runs = {}

@contextlib.contextmanager
def run(name):
    with trace.get_tracer("app").start_as_current_span("outer"), contextlib.suppress(Exception):
        yield
    runs[name] = [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
    exporter.clear()

with run("joined"):
    first = sure.decide(ASK, TOOLS).action.to_message()
    sure.decide([*ASK, first, {"role": "tool", "content": "ok"}], TOOLS)
with run("paused"):
    shop = Shop(ScriptedModel({refund(n): 0.25 for n in range(4)}, "Done."))
    shop.start()
    shop.resume({"type": "approve"})
with run("failed"):
    sure.decide([*ASK, first, first], TOOLS)
with run("content"):
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    sure.replace(redact="personal").decide(ASK, TOOLS, conversation_id="c")
(scope,) = json.loads(reader.get_metrics_data().to_json())["resource_metrics"][0]["scope_metrics"]
runs |= {"metrics": scope["metrics"], "kept": trace.get_tracer_provider() is provider}
print(json.dumps(runs))
"""


@pytest.fixture(scope="module")
def runs():
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT))


def test_a_decision_is_a_span_in_the_applications_trace_with_no_content(runs):
    first, second, outer = runs["joined"]
    assert runs["kept"]
    assert (first["name"], first["parent_id"]) == ("chat scripted", outer["context"]["span_id"])
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "scripted",
        "agentguard.policy": "auto",
    }
    expected |= {
        "agentguard.confidence": 1,
        "agentguard.escalate": False,
        "agentguard.tree.leaf_count": 1,
    }
    assert expected.items() <= first["attributes"].items()
    assert len({span["attributes"]["gen_ai.conversation.id"] for span in (first, second)}) == 1
    assert not any(word in json.dumps(runs["joined"]) for word in ("refund", "example.com", "Done"))


def test_a_pause_is_no_error_and_keeps_the_threads_id(runs):
    spans = runs["paused"][:-1]
    assert [span["attributes"]["agentguard.escalate"] for span in spans] == [True, False]
    assert {
        (s["attributes"]["gen_ai.conversation.id"], s["status"]["status_code"]) for s in spans
    } == {("t1", "UNSET")}
    assert runs["failed"][0]["attributes"]["error.type"] == "ModelError"


def test_content_is_sent_on_request_masked_and_can_be_imported(runs, lite, tmp_path):
    (tmp_path / "spans.json").write_text(json.dumps(runs["content"]))
    lite.import_files(tmp_path / "spans.json", redact="none")
    asked, answer = lite.get("c").messages
    assert asked["content"] == "Please refund order A."
    assert json.loads(answer["tool_calls"][0]["function"]["arguments"])["note"] == "[email]"


def test_metrics_count_latency_samples_and_escalations(runs):
    points = {metric["name"]: metric["data"]["data_points"] for metric in runs["metrics"]}
    escalated = [
        p["value"] for p in points["agentguard.decisions"] if p["attributes"]["agentguard.escalate"]
    ]
    assert (escalated, sum(p["value"] for p in points["agentguard.decisions"])) == ([1], 5)
    assert sum(p["count"] for p in points["agentguard.step.duration"]) == 6
    assert sum(p["sum"] for p in points["agentguard.step.samples"]) == 50


EXPORTING = """
import sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from testkit.shop import *
from agentguard import Guard

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[1])))
guard = Guard(ScriptedModel({refund(5): 0.9, refund(6): 0.1}), export_content=True)
guard.decide(ASK, TOOLS, conversation_id="c")
"""


@pytest.mark.servers
def test_phoenix_receives_a_decision_and_its_own_export_can_be_imported(lite, tmp_path):
    settings = {
        "PHOENIX_WORKING_DIR": str(tmp_path),
        "PHOENIX_GRPC_PORT": "0",
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    }
    command = [servers.peer("phoenix", "phoenix"), "serve", "--host", "127.0.0.1"]
    with servers.serving(command, settings, patience=120) as url:
        subprocess.run([sys.executable, "-c", EXPORTING, f"{url}/traces"], cwd=ROOT)
        for _ in range(100):
            if spans := httpx2.get(f"{url}/projects/default/spans").json().get("data"):
                break
            time.sleep(0.2)
    (span,) = spans
    assert (span["name"], span["span_kind"]) == ("chat scripted", "LLM")
    assert span["attributes"]["agentguard.confidence"] == pytest.approx(0.9)
    (tmp_path / "phoenix.json").write_text(json.dumps({"data": spans}))
    lite.import_files(tmp_path / "phoenix.json")
    assert outline(lite.get("c").messages) == "u a[refund]"
