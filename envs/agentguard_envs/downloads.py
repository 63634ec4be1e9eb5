"""Getting the benchmarks' original data, from pinned commits."""

from __future__ import annotations

import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

from agentguard import InputError

HOST = "https://raw.githubusercontent.com"

_MAX_BYTES = 64 << 20
_INTERCODE = "princeton-nlp/intercode/c3e46d8"
_BFCL = "ShishirPatil/gorilla/6ea5797/berkeley-function-call-leaderboard/bfcl_eval/data"
_ANSWERED = [f"BFCL_v4_{kind}.json" for kind in ("simple_python", "multiple", "parallel")]

FILES = {
    "bash": {
        name: f"{_INTERCODE}/{folder}/{name}"
        for n in range(1, 5)
        for folder, name in [
            ("data/nl2bash", f"nl2bash_fs_{n}.json"),
            ("docker/bash_scripts", f"setup_nl2b_fs_{n}.sh"),
        ]
    },
    "bfcl": {
        name: f"{_BFCL}/{name}"
        for name in [
            *_ANSWERED,
            "BFCL_v4_irrelevance.json",
            *(f"possible_answer/{n}" for n in _ANSWERED),
        ]
    },
}

BY_HAND = {
    "dyval": "DyVal needs no data: its problems are generated.",
    "alfworld": (
        "Install the alfworld extra and run `ALFWORLD_DATA={folder} alfworld-download`. "
        "Then pass --data {folder}, which must hold valid_unseen and valid_train."
    ),
    "webshop": (
        "WebShop's authors keep its data on Google Drive. Run setup.sh from "
        "github.com/princeton-nlp/WebShop at commit 64fa2a5, and put items_shuffle*.json, "
        "items_ins_v2*.json and items_human_ins.json in {folder}. Then pass --data {folder}. "
        "For the exact reward, make the two further files that docs/environments.md describes."
    ),
}


def download(env: str, folder: Path, host: str = HOST) -> Iterator[str]:
    """Fetch an environment's missing files, yielding lines that say what was done or is to do."""
    if env in BY_HAND:
        yield BY_HAND[env].format(folder=folder)
        return
    if env not in FILES:
        raise InputError(
            f"Unknown environment {env!r}: use one of {', '.join([*FILES, *BY_HAND])}."
        )
    for name, address in FILES[env].items():
        path, url = folder / name, f"{host.rstrip('/')}/{address}"
        if path.exists():
            continue
        try:
            with urllib.request.urlopen(url, timeout=60) as reply:
                content = reply.read(_MAX_BYTES)
                if reply.read(1) or len(content) < int(reply.headers.get("content-length", 0)):
                    raise OSError("the file is cut short, or far too large")
                if reply.headers.get_content_type() == "text/html":
                    raise OSError("a web page came in its place")
        except (OSError, HTTPException, ValueError) as error:
            raise InputError(f"Cannot get {url} ({error}): save it by hand as {path}.") from error
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(content)
        path.with_suffix(".part").replace(path)
        yield f"Saved {path}"
    yield f"Ready: pass --data {folder}"
