"""InterCode's reward: the same files changed, with the same contents, and the same output."""

from __future__ import annotations

import math
import os
import posixpath
import re
from collections import Counter
from pathlib import PurePosixPath

from agentguard_envs.bash.sandbox import File, Ran

_UNTRACKED = {
    "bin",
    "boot",
    "dev",
    "etc",
    "home",
    "lib",
    "media",
    "opt",
    "proc",
    "root",
    "run",
    "sbin",
    "srv",
    "sys",
    "usr",
    "var",
}
_PART = 0.33

Changes = dict[tuple[str, str], dict[str, bytes]]


def reward(before: dict[str, File], agent: Ran, gold: Ran) -> float:
    """Score the agent's command against the reference (gold) command, from 0.01 to 1.

    `before` is the file system that both started from.
    """
    ours, theirs = _changes(before, agent.files), _changes(before, gold.files)
    written = [change for change in ours.keys() & theirs.keys() if change[1] != "deleted"]
    parts = (
        1 - math.erf(len(ours.keys() ^ theirs.keys())),
        sum(ours[change] == theirs[change] for change in written) / len(written) if written else 1,
        similarity(agent.output, gold.output),
    )
    return round(0.01 + sum(round(_PART * part, 2) for part in parts), 2)


def _changes(before: dict[str, File], after: dict[str, File]) -> Changes:
    """List changes as git does: a wholly new directory is one change, and an empty one is none."""
    folders = {folder for path in before for folder in PurePosixPath(path).parents}
    changes: Changes = {}
    for path in before.keys() | after.keys():
        if path.partition("/")[0] in _UNTRACKED or before.get(path) == after.get(path):
            continue
        if path not in after:
            changes[path, "deleted"] = {}
            continue
        new_folders = (str(f) for f in PurePosixPath(path).parents[-2::-1] if f not in folders)
        change = (path, "modified") if path in before else (next(new_folders, path), "new")
        changes.setdefault(change, {})[path] = _content(after, path)
    return changes


def _content(files: dict[str, File], path: str) -> bytes:
    """Return a file's bytes, following a symbolic link as a checksum would."""
    if not files[path].target:
        return files[path].content
    target = posixpath.normpath(posixpath.join("/", posixpath.dirname(path), files[path].target))
    return files[target[1:]].content if target[1:] in files else os.fsencode(target)


def similarity(first: str, second: str) -> float:
    """Return the cosine of two texts' TF-IDF vectors, with the two as the whole corpus."""
    counts = [Counter(re.findall(r"\w\w+", text.lower())) for text in (first, second)]
    if not all(counts):
        return float(first == second)
    shared = counts[0].keys() & counts[1].keys()
    rare = 1 + math.log(3 / 2)
    lengths = [
        math.hypot(*(n if word in shared else n * rare for word, n in own.items()))
        for own in counts
    ]
    return sum(counts[0][word] * counts[1][word] for word in shared) / math.prod(lengths)
