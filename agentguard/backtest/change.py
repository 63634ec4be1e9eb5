"""Changing an agent's live settings: testing a change on the recorded steps, and then saving it."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from agentguard._internal.terminal import printable
from agentguard.backtest.impact import Impact, RecentSteps
from agentguard.config import Config
from agentguard.errors import InputError
from agentguard.live.feed import in_force
from agentguard.live.overrides import Overrides, changeable_settings, read_deployment
from agentguard.messages import Json, Record
from agentguard.store import Store, settings
from agentguard.store.settings import Version

NOT_FOLLOWED = (
    "No guard with live_settings has taken a step for this agent yet, so the deployed settings "
    "are unknown, and the defaults stand in for them."
)


class Preview(Record):
    """A change that has been tested and not yet saved.

    Attributes:
        based_on: The newest version when the change was tested.
        overrides: Everything that the new version would override.
        differences: A line for each setting that would change.
        impact: What the change would have done to recent steps, or None if none is recorded.
        warning: What makes the test less reliable, if anything does.
    """

    based_on: int
    overrides: Json
    differences: list[str]
    impact: Impact | None
    warning: str | None


@dataclass(frozen=True)
class SettingsHistory:
    """The versions of one agent's live settings.

    Example:
        history = SettingsHistory(store, "support")
        preview = history.preview(history.changed({"mode": "enforce"}))
        history.save(preview.overrides, preview.based_on, author="on-call")
    """

    store: Store
    agent: str | None = None

    @classmethod
    def followed(cls, store: Store, agent: str | None) -> SettingsHistory:
        """Like the constructor, but refuse a misspelt agent, whose changes would reach no guard."""
        if (known := settings.agents(store.database)) and (agent or "") not in known:
            names = ", ".join(name or "one with no name" for name in known)
            cause = f"No guard of {agent!r} has followed this store" if agent else "Name the agent"
            raise InputError(f"{cause}. The agents with live settings are: {names}.")
        return cls(store, agent or None)

    def versions(self, limit: int | None = None) -> list[Version]:
        """Return the versions, newest first."""
        return settings.history(self.store.database, self.agent, limit)

    def overrides_of(self, number: int) -> Json:
        """Return what a version overrides. Saving that again rolls back to the version."""
        if not 0 <= number <= self._newest():
            raise InputError(f"There is no version {number}: the newest is {self._newest()}.")
        body = settings.body_of(self.store.database, self.agent, number)
        return Overrides.from_body(body).values if number else {}

    def changed(self, changes: Mapping[str, Any], unset: Iterable[str] = ()) -> Json:
        """Return the overrides in force, with `changes` added and the names in `unset` removed."""
        values = dict(in_force(self.store, self.agent).overrides.values)
        for name in unset:
            if values.pop(name, None) is None:
                raise InputError(f"The version in force does not override {name!r:.80}.")
        return values | dict(changes)

    def status(self) -> Json:
        """Return the version in force, and each setting with its value and where that is from."""
        deployed, version = self._deployed(), in_force(self.store, self.agent)
        config, ignored = version.overrides.applied_to(deployed or Config())
        values = changeable_settings(config)

        def origin(name: str) -> str:
            if name in ignored:
                return f"code, which outranks the stored {summary(version.overrides.values[name])}"
            if name in version.overrides.values:
                return "store"
            return "code" if name.partition(".")[0] in config.pinned else "deployment"

        latest = settings.latest_decisions(self.store.database, self.agent, 1)
        warnings = [f"Version {n} is not used. {why}" for n, why in version.skipped.items()]
        return {
            "agent": self.agent,
            "version": version.number,
            "last_step_version": latest[0].settings_version if latest else None,
            "settings": [
                {"name": name, "value": summary(value), "origin": origin(name)}
                for name, value in (values | version.overrides.values | values).items()
            ],
            "warnings": warnings if deployed else [*warnings, NOT_FOLLOWED],
        }

    def preview(self, overrides: Mapping[str, Any]) -> Preview:
        """Test a version that has these overrides, or raise an error if it must not be saved."""
        based_on, recent = self._newest(), RecentSteps(self.store, self.agent)
        before, after = self._checked(overrides, recent)
        return Preview(
            based_on=based_on,
            overrides=Overrides(overrides).values,
            differences=_differences(before, after),
            impact=recent.impact(before, after),
            warning=None if self._deployed() else NOT_FOLLOWED,
        )

    def save(
        self, overrides: Mapping[str, Any], based_on: int, author: str, note: str = ""
    ) -> Version:
        """Save the next version, unless someone else has saved one since version `based_on`.

        Without a `note`, the version's note lists what it changes.
        """
        if not (author.strip() and author.isprintable() and note.isprintable()):
            raise InputError("A change needs its author's name. A name or a note is one line.")
        if based_on != self._newest():
            raise InputError(settings.STALE)
        before, after = self._checked(overrides, RecentSteps(self.store, self.agent))
        note = note or printable("; ".join(_differences(before, after)))
        version = Version(number=based_on + 1, created=time.time(), author=author, note=note)
        settings.add_version(self.store.database, self.agent, version, Overrides(overrides).body)
        return version

    def _newest(self) -> int:
        return next((version.number for version in self.versions(1)), 0)

    def _deployed(self) -> Config | None:
        description = self.store.document(settings.DEPLOYMENT + (self.agent or ""))
        return read_deployment(description) if description else None

    def _checked(self, values: Mapping[str, Any], recent: RecentSteps) -> tuple[Config, Config]:
        """Return the settings before and after a change, or raise an error if it is a mistake."""
        deployed, proposed = self._deployed() or Config(), Overrides(values)
        current = in_force(self.store, self.agent).overrides
        after, ignored = proposed.applied_to(deployed)
        for name, pins in ignored.items():
            if proposed.values[name] != current.values.get(name):
                raise InputError(
                    f"This {name} would loosen {' and '.join(pins)}, which the agent's code gives "
                    "as a keyword. Move that keyword to agentguard.toml to let the store change it."
                )
        before = current.applied_to(deployed).config
        recent.check(before, after)
        return before, after


def summary(value: Any) -> str:
    """Return a setting's value, as `changeable_settings` gives it, in one line."""
    if isinstance(value, dict) and "require" in value:
        tools, message = ", ".join(value["tools"]), json.dumps(value["message"], ensure_ascii=False)
        return f"{tools} require {value['require']}, or {value['effect']} with {message}"
    if isinstance(value, dict):
        made = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(value["created"]))
        return f"threshold {value['threshold']:g} for a risk of {100 * value['risk']:g}% ({made})"
    return (", ".join(value) or "none") if isinstance(value, list) else str(value)


def _differences(before: Config, after: Config) -> list[str]:
    old, new = changeable_settings(before), changeable_settings(after)
    return [
        f"{name}: {summary(old.get(name, 'not set'))} -> {summary(new.get(name, 'not set'))}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
