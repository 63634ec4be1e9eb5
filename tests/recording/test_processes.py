"""Recording through SIGTERM and fork. Each program runs in a process of its own."""

import signal
import subprocess
import sys
from textwrap import dedent

import pytest

from testkit import ROOT

PRELUDE = """
import os, signal, sys, threading, time
from agentguard import Guard, ScriptedModel, Store
from testkit.chats import echo, talk
location = sys.argv[1]
"""


def run(program, location):
    command = [sys.executable, "-c", PRELUDE + dedent(program), location]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_sigterm_stores_the_queued_steps_and_still_ends_the_process(lite, mode):
    lite.ids()
    program = f"""
        talk(echo(store=location, mode={mode!r}), "x", 10, "c")
        signal.raise_signal(signal.SIGTERM)
    """
    assert run(program, lite.location).returncode == -signal.SIGTERM
    assert len(lite.decisions("c")) == 10


def test_a_servers_handler_still_runs_and_the_steps_of_its_last_requests_are_stored(lite):
    # As uvicorn does: it takes the signal, answers its requests, and raises the signal again.
    lite.ids()
    program = """
        signal.signal(signal.SIGTERM, lambda *_: print("draining", flush=True))
        guard = echo(store=location)
        signal.raise_signal(signal.SIGTERM)
        talk(guard, "x", 3, "c")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    """
    assert run(program, lite.location).stdout == "draining\n"
    assert len(lite.decisions("c")) == 3


def test_a_forked_worker_observes_and_stores_though_its_parent_was_writing(store, location):
    program = """
        guard = echo(store=location, mode="observe")
        talk(guard, "x", 8, "parent")
        guard.flush()
        def write():
            with guard.recorder.store.database.exclusive():
                writing.set()
                time.sleep(0.3)
        writing = threading.Event()
        threading.Thread(target=write).start()
        writing.wait()
        if not os.fork():
            talk(guard, "y", 5, "child")
            os._exit(not guard.flush(20))
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run(program, location).returncode == 0
    assert [len(store.decisions(id)) for id in ("parent", "child")] == [8, 5]


def test_a_forked_worker_has_a_socket_of_its_own():
    program = """
        import json
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
        class Ports(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                message = {"role": "assistant", "content": str(self.client_address[1])}
                choice = {"index": 0, "message": message, "finish_reason": "stop"}
                body = json.dumps({"id": os.urandom(8).hex(), "choices": [choice]}).encode()
                self.send_response(200)
                self.send_header("content-length", len(body))
                self.end_headers()
                self.wfile.write(body)
        server = ThreadingHTTPServer(("127.0.0.1", 0), Ports)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        guard = Guard("openai:m", base_url=f"http://127.0.0.1:{server.server_port}/v1", k=1)
        def ask():
            print(guard.decide("Which port?").action.text, flush=True)
        ask()
        if not os.fork():
            ask()
            os._exit(0)
        os.wait()
        ask()
    """
    before, child, after = run(program, "").stdout.split()
    assert before == after != child
