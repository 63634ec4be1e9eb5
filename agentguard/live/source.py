"""Giving each step the components for the version of the settings that is in force."""

from __future__ import annotations

import copy
import logging
from typing import TYPE_CHECKING

from agentguard.components import Components
from agentguard.config import Config
from agentguard.errors import InputError

if TYPE_CHECKING:
    from agentguard.live.feed import Feed, InForce

logger = logging.getLogger("agentguard")


class ComponentSource:
    """A guard's components: those that it was deployed with, and those that are in force.

    Without the `live_settings` setting, the two are always the same.

    Args:
        config: The deployed settings.
        earlier: The source of the guard that this one replaces.
    """

    def __init__(self, config: Config, earlier: ComponentSource | None = None) -> None:
        self.deployed: Components = Components(config, *([earlier.deployed] if earlier else []))
        self._feed = _feed_for(self.deployed)
        self._is_fixed = False
        self._built: tuple[InForce | None, Components] = None, self.deployed
        if self._feed:
            same = earlier if earlier and earlier._feed is self._feed else None
            self._is_fixed = bool(same and same._is_fixed)
            version, parts = same._latest() if same else (self._feed.latest(), self.deployed)
            self._built = version, self._build(version, parts, is_new=not same)

    def current(self) -> Components:
        """Return the components that are in force now. This makes no query."""
        return self._latest()[1]

    def fixed(self) -> ComponentSource:
        """Return a source that keeps the version that is in force now."""
        if self._feed is None or self._is_fixed:
            return self
        self._feed.deployed = self.deployed
        self._latest()
        fixed = copy.copy(self)
        fixed._is_fixed = True
        return fixed

    def _latest(self) -> tuple[InForce | None, Components]:
        built = self._built
        if self._feed and not self._is_fixed and (version := self._feed.latest()) is not built[0]:
            # One assignment swaps in the whole version, so no thread can see a part of it.
            self._built = built = version, self._build(version, built[1], is_new=True)
        return built

    def _build(self, version: InForce | None, before: Components, is_new: bool) -> Components:
        deployed = self.deployed
        if version is None:
            config = deployed.config.updated(mode="enforce")
            return Components(config, deployed, before, version="unknown")
        config, ignored = version.overrides.applied_to(deployed.config)
        for name, pins in ignored.items() if is_new else ():
            logger.warning("The stored %s is ignored, as the code pins %s.", name, ", ".join(pins))
        return Components(config, deployed, before, version=version.number)


def _feed_for(deployed: Components) -> Feed | None:
    if not deployed.config.recording.live_settings:
        return None
    if (store := deployed.recorder.store) is None:
        raise InputError("live_settings needs a store: pass store=, or set AGENTGUARD_STORE.")
    from agentguard.live.feed import Feed  # SQLAlchemy is slow to import.

    return Feed.of(store, deployed.config.recording.agent)
