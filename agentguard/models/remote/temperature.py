"""Choosing sampling settings that are random ("warm") enough for samples to count as votes.

Near-greedy ("cold") samples agree whatever the model believes, so their agreement is no evidence.
The back ends raise the sampling settings of every vote, and mark a sample that stayed cold.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentguard.models.protocol import DEFAULT_TEMPERATURE, LEAST_VOTING_TEMPERATURE, Request


class _Setting(NamedTuple):
    is_too_cold: Callable[[Any], bool]
    replacement: float
    """What a vote uses in place of the caller's cold value."""
    default: float | None = None
    """What a vote uses when the caller set nothing, and the server's default is unknown."""


# The default temperature is 1 because hosted APIs use it, and reasoning models take no other.
_SETTINGS = {
    "temperature": _Setting(lambda value: value < DEFAULT_TEMPERATURE, DEFAULT_TEMPERATURE, 1.0),
    "top_p": _Setting(lambda value: value < 0.9, 1.0, 1.0),
    "top_k": _Setting(lambda value: 0 < value < 10, 40, 40),
    "min_p": _Setting(lambda value: value > 0.1, 0.0),
    "do_sample": _Setting(lambda value: not value, True),
}
_RECORDED = ("temperature", "top_p", "top_k")

SAMPLING_SETTINGS = (*_SETTINGS, "seed")


def is_too_cold(name: str, value: Any) -> bool:
    """Return whether a vote must replace this value of a sampling setting."""
    setting = _SETTINGS.get(name)
    return bool(setting and isinstance(value, int | float) and setting.is_too_cold(value))


@dataclass
class Warming:
    """The sampling settings of one request.

    `own` looks up the caller's value of a setting by name. `unknown_defaults` names the settings
    whose default at this server may be cold.
    """

    request: Request
    own: Callable[[str], Any]
    unknown_defaults: Collection[str]

    def changes(self) -> dict[str, Any]:
        """Return the settings to send in place of the caller's, and note them on the meter."""
        request, own = self.request, self.own
        voting = {} if request.unguarded else _SETTINGS
        changes = {
            name: s.replacement for name, s in voting.items() if is_too_cold(name, own(name))
        }
        if request.temperature is not None:
            changes["temperature"] = request.temperature
        request.meter.sent = {
            f"request's {name}": changes.get(name, own(name)) for name in _RECORDED
        }
        unset = [name for name in voting if name in self.unknown_defaults and own(name) is None]
        return {name: _SETTINGS[name].default for name in unset} | changes

    def stayed_cold(self, accepted: Mapping[str, Any]) -> bool:
        """Return whether a sample may be cold, given the changes that the server accepted.

        If the caller left a setting unset and the server rejects it, the server uses a fixed value,
        as reasoning models do. Such a sample counts as warm.
        """
        used = {name: accepted.get(name, self.own(name)) for name in _SETTINGS}
        if self.request.unguarded:
            if any(used[name] is None for name in self.unknown_defaults):
                return True
        elif self.own("seed") is not None and "seed" not in accepted:
            return True  # Every vote would repeat the caller's seed.
        temperature = used.pop("temperature")
        if isinstance(temperature, int | float) and temperature < LEAST_VOTING_TEMPERATURE:
            return True
        return any(is_too_cold(name, value) for name, value in used.items())
