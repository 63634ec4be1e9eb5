"""An analysis started from the dashboard. It has its own process, so as not to slow the proxy."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading

from agentguard.errors import GuardError
from agentguard.messages import Json
from agentguard.store import Store

_INCLUDE_RECENT = "include-recent"


class AnalysisJob:
    """Runs at most one analysis of a store at a time.

    `state` has `running`, `failed` and `progress`. After a failure, `progress` gives the cause.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self.state: Json = {"running": False, "failed": False, "progress": ""}

    def start(self, include_recent: bool = False) -> Json:
        """Start an analysis unless one is running, and return the state.

        With `include_recent`, conversations that were active a moment ago count as over.
        """
        with self._lock:
            if not self.state["running"]:
                self.state = {"running": True, "failed": False, "progress": "Starting"}
                threading.Thread(target=self._follow, args=[include_recent], daemon=True).start()
        return self.state

    def _follow(self, include_recent: bool) -> None:
        try:
            cause = self._run(include_recent)
        except OSError as error:
            cause = f"Its process could not start: {error}"
        self.state = {"running": False, "failed": bool(cause), "progress": cause}

    def _run(self, include_recent: bool) -> str:
        """Run this module as a child process, and return why it failed, or "" if it did not."""
        environment = os.environ | {"AGENTGUARD_STORE": self._store.location}
        command = [sys.executable, "-Pum", __name__, *[_INCLUDE_RECENT] * include_recent]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, text=True, errors="replace"
        ) as child:
            for line in child.stdout or ():
                self.state["progress"] = line.strip()
        last_line: str = self.state["progress"]
        if child.returncode >= 0:
            return (last_line or "See the server's log.") if child.returncode else ""
        cause = f"Its process was stopped by signal {-child.returncode} at the step “{last_line}”."
        if -child.returncode == signal.SIGKILL:
            cause += " The system usually does that when memory runs out."
        return cause


def _main() -> None:
    """Analyse the store. Each line printed is progress, and after a failure the last says why."""
    try:
        from agentguard.analysis import analyze

        options = {"idle_minutes": 0} if _INCLUDE_RECENT in sys.argv else {}
        analyze(Store(), progress=print, **options)
    except GuardError as error:
        print(" ".join(str(error).split()))
        sys.exit(1)
    except Exception as error:
        print(f"It met an unexpected {type(error).__name__}. The server's log has the details.")
        raise


if __name__ == "__main__":
    _main()
