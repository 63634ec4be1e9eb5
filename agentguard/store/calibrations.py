"""The latest calibration of each agent, which the dashboard shows."""

from __future__ import annotations

from agentguard.risk.calibration import Calibration
from agentguard.store.store import Store
from agentguard.traces.conversation import plain

_LATEST = "calibration"


def agent_of(calibration: Calibration) -> str | None:
    """Return the name of the agent whose labels a calibration was made from, if they had one."""
    name = (calibration.setup.settings or {}).get("agent")
    return str(name) if name else None


def save_calibration(store: Store, calibration: Calibration) -> None:
    """Keep a calibration as the store's latest, and as its agent's latest."""
    for name in {_LATEST, _document(agent_of(calibration))}:
        store.put_document(name, calibration.model_dump(mode="json"))


def latest_calibration(store: Store, agent: str | None = None) -> Calibration | None:
    """Return an agent's latest calibration or, with no agent, the store's latest."""
    document = store.document(_document(agent))
    return Calibration.model_validate(document) if document else None


def _document(agent: str | None) -> str:
    return f"{_LATEST} of {plain(agent)}" if agent else _LATEST
