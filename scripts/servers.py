"""Starts real servers on loopback, for the tests and benchmarks.

python scripts/servers.py vllm HuggingFaceTB/SmolLM2-360M-Instruct
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROCESSES = {}
"""The process of each server that has been started, by its address."""

VLLM_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "4",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": str(os.cpu_count()),
}


def peer(name, program="python"):
    """The path of a program in a peer's own environment, which is installed if need be."""
    subprocess.run([ROOT / "scripts" / "install_peer.sh", name], check=True)
    return ROOT / f".venv-{name}" / "bin" / program


@contextmanager
def serving(command, environment=(), patience=600):
    """Run a command with `--port`, wait for its /health, and give its /v1 address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*map(str, command), "--port", str(port)],
            env={**os.environ, **dict(environment)},
            stdout=log,
            stderr=log,
        )
        try:
            deadline = time.monotonic() + patience
            while not _is_up(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-4000:]}")
                time.sleep(0.1)
            address = f"http://127.0.0.1:{port}/v1"
            PROCESSES[address] = process
            yield address
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


def _is_up(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=2):
            return True
    except OSError:
        return False


def vllm(model, *options, dtype="float32"):
    entry = "vllm.entrypoints.openai.api_server"
    fixed = ["--host", "127.0.0.1", "--max-model-len", 8192, "--enforce-eager"]
    command = [peer("vllm"), "-m", entry, "--model", model, "--dtype", dtype, *fixed, *options]
    return serving(command, VLLM_ENVIRONMENT)


def llamacpp(gguf, *options):
    server = peer("llamacpp", "llama-server")
    return serving(
        [
            server,
            "--model",
            gguf,
            "--host",
            "127.0.0.1",
            "--jinja",
            "--threads",
            os.cpu_count(),
            *options,
        ]
    )


if __name__ == "__main__":
    with {"vllm": vllm, "llamacpp": llamacpp}[sys.argv[1]](*sys.argv[2:]) as address:
        print(f"Serving at {address}. Ctrl-C stops it.", flush=True)
        with suppress(KeyboardInterrupt):
            time.sleep(10**7)
