"""Running one command under bubblewrap.

A file system is a tar archive that goes in with the command and comes back with its output. It is
unpacked only inside the sandbox, so nothing that a command writes ever touches the host's disk.
"""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from agentguard import GuardError

SECONDS = 10
DISK_BYTES = 64 << 20
OUTPUT_BYTES = 1 << 20
MEMORY_KIB = 512 << 10
PROCESSES = 32
MAX_COMMAND_BYTES = 100_000

_NOBODY = 65534
_GRACE_SECONDS = 10
_LINKED = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
_NOT_SAVED = (*_LINKED, "usr", "dev", "proc", "run", "etc/alternatives")
_EXCLUDED = " ".join(f"--exclude=./{name}" for name in _NOT_SAVED)

# This script is process 1 of the sandbox, so the command cannot kill it. It prints the exit status,
# the working directory and the output, each ended by a zero byte, and then the archive.
_SUPERVISOR = f"""
tar -xpf - --no-same-owner -C / 2>/dev/null
exec 3> >(exec head -c {OUTPUT_BYTES} >/run/output)
reader=$!
(
  ulimit -v {MEMORY_KIB} -u {PROCESSES} -f {DISK_BYTES >> 10} -n 256 -c 0
  cd "$2" 2>/dev/null
  exec timeout -s KILL "$3" bash -c 'trap "pwd >/run/cwd" EXIT; eval "set --; $1"' bash "$1"
) </dev/null >&3 2>&3 3>&-
status=$?
exec 3>&-
kill -STOP -1
for entry in /proc/[0-9]*; do
  [ "${{entry#/proc/}}" = $reader ] || kill -KILL "${{entry#/proc/}}"
done
kill -CONT $reader
wait $reader
# A real root could still read what has no permissions.
find / -xdev -type d ! -perm -500 -exec chmod u+rx {{}} \\; \\
  -o -type f ! -perm -400 -exec chmod u+r {{}} \\;
[ -f /run/cwd ] && read -r cwd </run/cwd
printf '%s\\0%s\\0' "$status" "$cwd"
[ -f /run/output ] && tr -d '\\0' </run/output
printf '\\0'
exec tar -cf - -C / --one-file-system --ignore-failed-read --sort=name --anchored \\
  {_EXCLUDED} . 2>/dev/null
"""


class SandboxError(GuardError):
    """Commands cannot be run safely here."""


class File(NamedTuple):
    """A file in the sandbox."""

    content: bytes
    executable: bool
    target: str = ""
    """Where it points, if it is a symbolic link."""


@dataclass
class Ran:
    """The result of a command. `archive` is the file system that it left, as a tar archive."""

    output: str
    status: int
    cwd: str
    archive: bytes

    @cached_property
    def files(self) -> dict[str, File]:
        """The files that the command left, by path."""
        return files_of(self.archive)


def files_of(archive: bytes) -> dict[str, File]:
    """Return the files and links in a tar archive, by path."""
    files: dict[str, File] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
            for member in tar:
                path = member.name.removeprefix("./")
                if member.islnk():
                    files[path] = files[member.linkname.removeprefix("./")]
                elif not member.isdir():
                    data = archive[member.offset_data : member.offset_data + member.size]
                    files[path] = File(data, bool(member.mode & 0o100), member.linkname)
    except (tarfile.TarError, KeyError):
        pass  # The command wrecked the sandbox, so what was read is what is left.
    return files


def archive_of(entries: Iterable[tuple[tarfile.TarInfo, bytes]]) -> bytes:
    """Pack entries, each with its content, into a tar archive."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for member, content in entries:
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def run(command: str, archive: bytes, cwd: str = "/", seconds: float = SECONDS) -> Ran:
    """Run a command in a new sandbox whose file system is `archive`, for at most `seconds`."""
    _check()
    if "\0" in command or len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        return Ran("The command is too long, or holds a zero byte.", 126, cwd, archive)
    status, new_cwd, output, after = [
        *_launch(command, archive, cwd, seconds).split(b"\0", 3),
        b"",
        b"",
        b"",
    ][:4]
    code = int(status) if status.isdigit() else 137
    text = output.decode(errors="replace") + ("The command was stopped." if code == 137 else "")
    return Ran(text, code, new_cwd.decode(errors="replace") or cwd, after)


def _launch(command: str, archive: bytes, cwd: str, seconds: float) -> bytes:
    # Resource limits do not bind root, so root runs the sandbox as the user nobody.
    user = _NOBODY if os.geteuid() == 0 else None
    arguments: list[str | bytes] = [
        *_bubblewrap(),
        "bash",
        "-c",
        _SUPERVISOR,
        "bash",
        command.encode(errors="replace"),
        cwd,
        str(seconds),
    ]
    with tempfile.TemporaryFile() as given:
        given.write(archive)
        given.seek(0)
        with subprocess.Popen(
            arguments,
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            user=user,
            group=user,
            extra_groups=[] if user else None,
        ) as process:
            watchdog = threading.Timer(seconds + _GRACE_SECONDS, process.kill)
            watchdog.start()
            try:
                assert process.stdout
                # A sparse file can make the archive far larger than the disk.
                return bytes(process.stdout.read(2 * DISK_BYTES))
            finally:
                watchdog.cancel()
                process.kill()


def _bubblewrap() -> list[str]:
    arguments = f"""
        --unshare-all --unshare-user --disable-userns --uid 0 --gid 0 --cap-drop ALL
        --die-with-parent --new-session --as-pid-1 --hostname sandbox --clearenv
        --setenv PATH /usr/sbin:/usr/bin:/sbin:/bin --setenv HOME /root --setenv TZ UTC
        --size {DISK_BYTES} --tmpfs / --size {2 * OUTPUT_BYTES} --tmpfs /run
        --ro-bind /usr /usr --ro-bind-try /etc/alternatives /etc/alternatives
        --proc /proc --dev /dev --remount-ro /dev --dir /tmp --dir /root --dir /home --dir /var/log
    """.split()
    for private in filter(os.path.isdir, ("/usr/local", "/usr/src")):
        arguments += ["--tmpfs", private, "--remount-ro", private]
    for path in (f"/{name}" for name in _LINKED):
        arguments += (
            ["--symlink", os.readlink(path), path]
            if os.path.islink(path)
            else ["--ro-bind-try", path, path]
        )
    return [shutil.which("bwrap") or "bwrap", *arguments]


@cache
def _check() -> None:
    if not shutil.which("bwrap"):
        raise SandboxError(
            "Model-written commands run only in a sandbox: install bubblewrap 0.8 or newer "
            "on Linux, as with `apt install bubblewrap`."
        )
    if not _launch("echo ready", archive_of([]), "/", SECONDS).startswith(b"0\0/\0ready"):
        raise SandboxError(
            "bubblewrap cannot make a sandbox here: it needs version 0.8 or newer, "
            "and a kernel that lets this user create user namespaces."
        )
