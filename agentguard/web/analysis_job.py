"""An analysis started from the dashboard. It has its own process, so as not to slow the proxy."""

from __future__ import annotations

import os
import subprocess
import sys
import threading

from agentguard.errors import GuardError
from agentguard.messages import Json
from agentguard.store import Store


class AnalysisJob:
    """Runs at most one analysis of a store at a time. `state` says how far it has got."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self.state: Json = {"running": False, "failed": False, "progress": ""}

    def start(self) -> Json:
        """Start an analysis unless one is running, and return the state."""
        with self._lock:
            if not self.state["running"]:
                self.state = {"running": True, "failed": False, "progress": "Starting"}
                threading.Thread(target=self._follow, daemon=True).start()
        return self.state

    def _follow(self) -> None:
        """Run this module as a child process, and take each line that it prints as progress."""
        environment = os.environ | {"AGENTGUARD_STORE": self._store.location}
        command = [sys.executable, "-Pum", __name__]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout or ():
                self.state["progress"] = line.strip()
        self.state |= {"running": False, "failed": child.returncode != 0}


if __name__ == "__main__":
    try:
        from agentguard.analysis import analyze

        analyze(Store(), progress=print)
    except GuardError as error:
        print(error)
        sys.exit(1)
