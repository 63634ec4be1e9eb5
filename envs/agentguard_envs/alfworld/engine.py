"""The TextWorld engine. It runs in a child process, as it leaks memory and is not thread-safe."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from agentguard import GuardError

_GAMES_A_WORKER = 25


class Engine:
    """Plays ALFWorld games in a worker process, which is replaced every few games."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._games = 0

    def start(self, game: dict[str, Any]) -> dict[str, Any]:
        """Start a game, and return its state: "text", "won" and the admissible "commands"."""
        if self._games % _GAMES_A_WORKER == 0:
            self.close()
            folder = self._resources.enter_context(tempfile.TemporaryDirectory())
            self._worker = self._resources.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", __file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    start_new_session=True,  # Ctrl-C goes to the caller, which closes the worker.
                    env={**os.environ, "ALFWORLD_DATA": folder, "TMPDIR": folder},
                )
            )
        self._games += 1
        return self._ask({"game": game})

    def step(self, command: str) -> dict[str, Any]:
        """Send a command to the current game, and return its new state."""
        return self._ask({"command": command})

    def close(self) -> None:
        """Stop the worker process."""
        self._resources.close()
        self._games = 0

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self._worker.stdout
        print(json.dumps(request), file=self._worker.stdin, flush=True)
        if not (line := self._worker.stdout.readline()):
            self.close()
            raise GuardError(
                "The ALFWorld engine stopped: check the game file, and the error above."
            )
        state: dict[str, Any] = json.loads(line)
        return state


def _serve() -> None:
    # The engine prints to stdout, even from C, so the answers use another file descriptor.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler

    path, game, loaded = Path(tempfile.gettempdir(), "game.tw-pddl"), None, None
    for request in map(json.loads, sys.stdin):
        if "game" in request:
            # Loading takes longer than playing, and each policy plays the same game in turn.
            if game is None or request["game"] != loaded:
                if game:
                    game.close()
                path.write_text(json.dumps(loaded := request["game"]))
                wanted = textworld.EnvInfos(won=True, admissible_commands=True)
                game = textworld.start(str(path), wanted, wrappers=[AlfredDemangler])
            state = game.reset()
        else:
            assert game
            state = game.step(request["command"])[0]
        answer = {
            "text": state.feedback,
            "won": state["won"],
            "commands": state["admissible_commands"],
        }
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
