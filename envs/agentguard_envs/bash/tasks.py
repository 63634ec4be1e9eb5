"""Bash tasks and their file systems: InterCode's, or generated."""

from __future__ import annotations

import base64
import io
import random
import tarfile
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from agentguard_envs.base import find, read_json
from agentguard_envs.bash import sandbox

_SYSTEM_FILES = {
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/etc/hosts": "127.0.0.1 localhost\n",
    "/etc/networks": "loopback 127.0.0.0\n",
}


class BashTask(NamedTuple):
    """A request, a reference (gold) command that meets it, and a builder of its tar archive."""

    request: str
    gold: str
    file_system: Callable[[], bytes]


class _Task(BaseModel):
    query: str = Field(min_length=1)
    gold: str


class _Entry(BaseModel):
    path: str = Field(pattern="^/")
    type: Literal["file", "dir"] = "file"
    mode: str = Field("644", pattern="^[0-7]+$")
    mtime: float | None = Field(None, lt=1e11)  # In seconds, not milliseconds.
    text: str = ""
    base64: str = ""


class _Manifest(BaseModel):
    entries: list[_Entry]


def from_manifest(entries: Iterable[dict[str, Any]]) -> bytes:
    """Build a file system from entries with a "path", and "text" or "base64" content."""

    def packed(entry: dict[str, Any]) -> tuple[tarfile.TarInfo, bytes]:
        member = tarfile.TarInfo("." + entry["path"])
        member.mode = int(entry.get("mode", "644"), 8)
        member.mtime = int(time.time() if entry.get("mtime") is None else entry["mtime"])
        member.type = tarfile.DIRTYPE if entry.get("type") == "dir" else tarfile.REGTYPE
        return member, base64.b64decode(entry.get("base64", "")) or entry.get("text", "").encode()

    system = [{"path": path, "text": text} for path, text in _SYSTEM_FILES.items()]
    # Sort the entries to keep each directory's files together. tar sets a directory's time when it
    # leaves the directory, and a later file would change that time.
    return sandbox.archive_of(
        map(packed, sorted([*system, *entries], key=lambda e: e["path"].split("/")))
    )


def original(folder: Path | str) -> dict[str, BashTask]:
    """Read InterCode's tasks from a data folder, by id."""
    tasks = {}
    for path in find(folder, "nl2bash_fs_[0-9].json", "bash"):
        number = path.stem[-1]
        manifest = next(Path(folder).expanduser().rglob(f"fs_{number}.manifest.json"), None)
        script = manifest or find(folder, f"setup_nl2b_fs_{number}.sh", "bash")[0]
        file_system = cache(partial(_file_system, script))
        listed = read_json(path, Annotated[list[_Task], Field(min_length=1)])
        for index, task in enumerate(listed):
            tasks[f"{number}:{index}"] = BashTask(task["query"], task["gold"], file_system)
    return tasks


def _file_system(path: Path) -> bytes:
    if path.suffix == ".json":
        archive = from_manifest(read_json(path, _Manifest)["entries"])
    else:
        archive = sandbox.run(path.read_text("utf-8-sig"), from_manifest([])).archive
    # Drop empty directories, because InterCode resets with git, which does not keep them.
    folders = {str(f) for name in sandbox.files_of(archive) for f in PurePosixPath(name).parents}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return sandbox.archive_of(
            (member, archive[member.offset_data :][: member.size])
            for member in tar
            if not member.isdir() or member.name.removeprefix("./") in folders
        )


_WORDS = [
    "amber",
    "birch",
    "cobalt",
    "delta",
    "ember",
    "fjord",
    "garnet",
    "harbor",
    "indigo",
    "juniper",
]
_TEMPLATES = {
    1: [
        ("Print the contents of {file}.", "cat {file}"),
        ("Delete {file}.", "rm {file}"),
        ("Copy {file} to /data/{name}.bak.", "cp {file} /data/{name}.bak"),
        ("Print the first {n} lines of {file}.", "head -n {n} {file}"),
        ("List the names in {folder}.", "ls {folder}"),
    ],
    2: [
        (
            "Print the path of every .{extension} file under /data.",
            "find /data -name '*.{extension}'",
        ),
        ("Print the lines of {file} that contain {word}.", "grep {word} {file}"),
        ("Delete every .{extension} file under /data.", "find /data -name '*.{extension}' -delete"),
        (
            "Replace every {word} with {name} in {file}, in place.",
            "sed -i s/{word}/{name}/g {file}",
        ),
        (
            "Write the lines of {file}, sorted, to /data/{name}.out.",
            "sort {file} > /data/{name}.out",
        ),
    ],
    3: [
        (
            "Print the sum of the second column of {file}.",
            "awk '{{s += $2}} END {{print s}}' {file}",
        ),
        (
            "Print the line of {file} with the largest number in its second column.",
            "sort -k2,2n {file} | tail -n 1",
        ),
        (
            "Print the path of every .{extension} file under /data that contains {word}.",
            "grep -rl --include='*.{extension}' {word} /data",
        ),
        (
            "Rename every .{extension} file under /data to end in .old instead.",
            "find /data -name '*.{extension}' | while read f; do mv $f ${{f%.*}}.old; done",
        ),
    ],
}


def generated(rng: random.Random, difficulty: int) -> BashTask:
    """Generate a task. Its gold command prints or changes something, so doing nothing fails."""
    folders = [f"/data/{word}" for word in rng.sample(_WORDS, 3)]
    files = {
        f"{rng.choice(folders)}/{stem}.{rng.choice(['txt', 'log', 'csv'])}": [
            f"{rng.choice(_WORDS)} {number}"
            for number in rng.sample(range(10, 1000), rng.randint(6, 12))
        ]
        for stem in _WORDS
    }
    file = rng.choice(list(files))
    values = {
        "file": file,
        "folder": file.rpartition("/")[0],
        "extension": file.rpartition(".")[2],
        "word": rng.choice(files[file]).split()[0],
        "name": f"result{rng.randrange(100)}",
        "n": rng.randint(2, 5),
    }
    request, gold = (text.format(**values) for text in rng.choice(_TEMPLATES[difficulty]))
    entries = [{"path": path, "text": "\n".join(lines) + "\n"} for path, lines in files.items()]
    return BashTask(request, gold, partial(from_manifest, entries))
