"""Input past each limit, in a process under a memory cap: what its refusal costs. Linux only.

python benchmarks/limits.py [WORD]    # only the cases whose name holds the word
"""

import gzip
import http.client
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil

MIB = 1 << 20
CAP = 1024 * MIB
COMMAND = [sys.executable, "-m", "agentguard.cli"]
HEADERS = "host: localhost\r\nauthorization: Bearer agent\r\ncontent-type: application/{}\r\n"


def start(arguments, folder):
    return subprocess.Popen(
        arguments,
        cwd=folder,
        env=os.environ | {"AGENTGUARD_TOKEN": "agent", "AGENTGUARD_STORE": "store.db"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )


def finished(arguments, folder):
    """What it printed, its CPU seconds and its peak bytes."""
    with start(arguments, folder) as child:
        output = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10


def imported(opening, filler, mebibytes, folder):
    # Members that follow one another are one gzip file, so a huge one is quick to write.
    member = gzip.compress(filler * (MIB // len(filler)))
    Path(folder, "in.gz").write_bytes(gzip.compress(opening) + member * mebibytes)
    return finished([*COMMAND, "import", "in.gz"], folder)


def called(code, folder):
    return finished([sys.executable, "-c", f"from agentguard import *; {code}"], folder)


def served(send, folder):
    """The server's start is left out of the seconds, and counts in the peak."""
    with start([*COMMAND, "serve", "--port", "0"], folder) as child:
        try:
            port = next(int(m[1]) for line in child.stdout if (m := re.search(r":(\d+) ", line)))
            connect = partial(socket.create_connection, ("127.0.0.1", port), 90)
            exchange(connect, [b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n"])
            process = psutil.Process(child.pid)
            before = sum(process.cpu_times()[:2])
            answer = send(connect)
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            return answer, sum(process.cpu_times()[:2]) - before, int(peak[1]) << 10
        finally:
            child.kill()


def exchange(connect, parts):
    with connect() as connection:
        with suppress(ConnectionError):  # The answer may come before all is sent.
            for part in parts:
                connection.sendall(part)
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        return str(answer.status)


def opening(kind, extra, path="traces"):
    return f"POST /v1/{path} HTTP/1.1\r\n{HEADERS.format(kind)}{extra}\r\n\r\n".encode()


def packed(kind, pieces, path, connect):
    """Packed piece by piece: this process must stay small, since a child starts at its size."""
    with tempfile.TemporaryFile() as file:
        with gzip.open(file, "wb", compresslevel=1) as packing:
            packing.writelines(pieces)
        extra = f"content-encoding: gzip\r\ncontent-length: {file.tell()}"
        file.seek(0)
        return exchange(connect, [opening(kind, extra, path), file.read()])


def repeated(tags, part, millions, path="traces"):
    """A protobuf body of one part many times, inside the fields with these tags."""
    pieces = [part * 1000] * int(1000 * millions)
    for tag in reversed(tags):
        size = sum(map(len, pieces))
        length = [*(size >> shift & 127 | 128 for shift in (0, 7, 14)), size >> 21]
        pieces.insert(0, bytes([tag, *length]))
    return packing("x-protobuf", pieces, path)


def crowded(count, first, connect):
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(connect()).sendall(first)
        return exchange(connect, [opening("json", "content-length: 2"), b"{}"])


def sending(*parts):
    return partial(served, lambda connect: exchange(connect, parts))


def packing(kind, pieces, path="traces"):
    return partial(served, partial(packed, kind, pieces, path))


CHAT, TABLE = b'{"messages": [{"role": "user", "content": "', b"id,role,text\n1,user,"
SPANS = b'{"resourceSpans": [{"scopeSpans": [{"spans": ['
SCOPE, SPAN = b"\x0a\x12", b"\x0a\x12\x12"
ARRAY, TEXT = SPAN + b"\x4a\x12\x2a", SPAN + b"\x4a\x12\x0a"
CHUNK = b"100000\r\n" + b" " * MIB + b"\r\n"
UNFINISHED = opening("json", "content-length: 9")
SANDBOX = "from agentguard_envs.bash import sandbox, tasks; "
SANDBOX += "print(sandbox.run({}, tasks.from_manifest([])).output[-60:])"

# Each has the words by which its refusal is known.
CASES = [
    ("import: one small chat, for comparison", "new", partial(imported, CHAT + b'"}]}', b" ", 0)),
    ("import: a JSON line of 4 GiB", "over 128", partial(imported, CHAT, b"a", 4096)),
    ("import: 4 GiB in an array", "over 128", partial(imported, b"[" + CHAT, b"a", 4096)),
    ("import: 16 million levels", "200 levels", partial(imported, b'{"a":', b"[", 16)),
    ("import: a CSV row of 4 GiB", "over 16", partial(imported, TABLE, b",", 4096)),
    (
        "import: an open quote, then 4 GiB",
        "over 16",
        partial(imported, TABLE + b'"', b"abc\n", 4096),
    ),
    ("server: a header of 4 GiB", "400", sending(b"GET / HTTP/1.1\r\nx: ", *[b"a" * MIB] * 4096)),
    ("server: 4 GiB announced", "413", sending(opening("json", f"content-length: {4096 * MIB}"))),
    (
        "server: 64 MiB in chunks",
        "413",
        sending(opening("json", "transfer-encoding: chunked"), *[CHUNK] * 64),
    ),
    ("server: 1 GiB in gzip", "413", packing("json", [b" " * MIB] * 1024)),
    ("server: a million levels", "400", packing("json", [b"[" * MIB])),
    ("server: half a million spans, protobuf", "413", repeated(SCOPE, b"\x12\0", 0.5)),
    ("server: 16 million spans, protobuf", "413", repeated(SCOPE, b"\x12\0", 16)),
    ("server: 16 million events, protobuf", "413", repeated(SPAN, b"\x5a\0", 16)),
    ("server: 16 million links, protobuf", "413", repeated(SPAN, b"\x6a\0", 16)),
    ("server: 16 million resources, protobuf", "413", repeated(b"", b"\x0a\0", 16)),
    ("server: 16 million log attributes, protobuf", "413", repeated(SPAN, b"\x32\0", 16, "logs")),
    ("server: 16 million empty values, protobuf", "413", repeated(ARRAY, b"\x0a\0", 16)),
    ("server: 8 million zeros, protobuf", "413", repeated(ARRAY, b"\x0a\2\x18\0", 8)),
    ("server: 10 million objects in a text, protobuf", "413", repeated(TEXT, b"{},", 10)),
    (
        "server: 10 million spans, JSON",
        "413",
        packing("json", [SPANS, *[b"{}," * 10**4] * 1000, b"{}]}]}]}"]),
    ),
    ("server: a body that never ends", "408", sending(UNFINISHED)),
    ("server: a 17th batch at once", "429", partial(served, partial(crowded, 16, UNFINISHED))),
    ("server: a 2,048th connection", "503", partial(served, partial(crowded, 2047, b""))),
    (
        "call: arguments of a million levels",
        "True",
        partial(called, "print(bool(ToolCall.from_json('f', '{\"a\":' * 10**6).unparsed))"),
    ),
    ("call: k of a billion", "1 to 1000", partial(called, "Guard(ScriptedModel('a'), k=10**9)")),
    ("bash: a command of 16 MiB", "too long", partial(called, SANDBOX.format("'a' * 2**24"))),
    ("bash: a command that never ends", "stopped", partial(called, SANDBOX.format("'sleep 99'"))),
]


def main(word=""):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    print("| input | CPU seconds | peak MiB |\n|---|---|---|")
    failures = 0
    for name, expected, measure in (case for case in CASES if word in case[0]):
        with tempfile.TemporaryDirectory() as folder:
            answer, seconds, peak = measure(folder)
        print(f"| {name} | {seconds:.2f} | {peak / MIB:.0f} |", flush=True)
        if expected not in answer:
            failures += 1
            print(f"Expected {expected!r}, and got {answer[-300:]!r}", file=sys.stderr)
    return failures


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
