"""A guard's settings: pydantic models in groups, filled from keywords or from agentguard.toml.

Users give each setting by its flat name, such as `k` or `read_only`. To add a setting, add a
field to its group and a line to `Settings`, which tells editors the keywords' types.
"""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic import Field, InstanceOf, field_validator

from agentguard._internal.settings import (
    FUNCTION,
    NOT_ASYNC,
    SHARE,
    Count,
    Number,
    SettingsGroup,
    Share,
)
from agentguard.errors import InputError
from agentguard.models import Budget
from agentguard.risk import Decision
from agentguard.risk.calibration import Calibration
from agentguard.risk.config import GateConfig, Override
from agentguard.risk.rules import Rule
from agentguard.selection.config import Extract, SamplingConfig
from agentguard.selection.meaning import SameMeaning
from agentguard.selection.policy import Policy, Score
from agentguard.uncertainty import ResponseTree

if TYPE_CHECKING:
    from agentguard.store import Store

_A_YEAR = 365 * 86_400

UNRECORDED: dict[str, Any] = {
    "store": False,
    "hold": 0,
    "audit_rate": 0,
    "webhook": None,
    "live_settings": False,
}
"""The settings that keep a trial run out of the store and the review queue."""

ModelSpec = object
"""A name such as "openai:gpt-4o", a folder, a `Model`, or a framework's own model object."""
Predicate = Callable[[Decision], bool | str | None]


@dataclass(frozen=True)
class Webhook:
    """An address at which each new review is announced.

    Args:
        url: The address. It is treated as a secret, and never logged.
        secret: The key that signs each request. By default, AGENTGUARD_WEBHOOK_SECRET.
        slack: Whether to send Slack's format. An address at hooks.slack.com implies it.
    """

    url: str = field(repr=False)
    secret: str | None = field(default=None, repr=False)
    slack: bool = False

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^\s/]+\S*$", self.url):
            raise InputError("The webhook is not an address: give one that begins with https://.")
        secret = self.secret or os.environ.get("AGENTGUARD_WEBHOOK_SECRET")
        slack = self.slack or self.url.startswith("https://hooks.slack.com/")
        if not (secret or slack):
            raise InputError(
                "A webhook is signed: give its secret, or set AGENTGUARD_WEBHOOK_SECRET."
            )
        object.__setattr__(self, "secret", secret)
        object.__setattr__(self, "slack", slack)


class ReviewConfig(SettingsGroup):
    """How a held action waits for a person."""

    hold: Number = Field(default=0, ge=0, le=_A_YEAR, description="a number of seconds")
    """For how many seconds `decide`, `check`, a wrapped client or the proxy waits for a reviewer's
    verdict. The agent frameworks pause the run instead.
    """
    review_deadline: Number = Field(
        default=3600, ge=1e-3, le=_A_YEAR, description="a number of seconds"
    )
    """After this many seconds without a verdict, the action does not run."""
    review_limit: Count = Field(default=1000, description="1 or more")
    """The most reviews that may wait at once. Further held actions do not run."""
    audit_rate: Share = Field(default=0.0, description=SHARE)
    """The share of guarded steps that are drawn at random for a person to mark right or wrong."""
    webhook: Webhook | None = None
    """A `Webhook` that is told of each new review and each verdict."""


class RecordingConfig(SettingsGroup):
    """What is recorded about each step."""

    agent: str | None = Field(
        default=None, min_length=1, max_length=200, description="a short name"
    )
    """The agent's name, which tells it from other agents in the same store."""
    agent_version: str | None = Field(
        default=None, coerce_numbers_to_str=True, description="a text"
    )
    """Your name for this version of the agent. Change it when the prompt or the tools change, so
    that reports can compare versions and an old calibration is not used.
    """
    redact: str | Callable[[str], str] | None = Field(
        default=None, description="a name or a function"
    )
    """What is masked before anything is stored: `"credentials"`, `"personal"`, `"none"`, or a
    function from text to text. None reads AGENTGUARD_REDACT, and otherwise masks credentials.
    """
    export_content: bool | None = Field(default=None, description="True, False or None")
    """Whether OpenTelemetry spans carry the messages. None follows OpenTelemetry's own variable."""
    live_settings: bool = Field(default=False, strict=True, description="True or False")
    """Whether the guard follows the changes that `agentguard settings` saves in the store."""


class Resources(SettingsGroup):
    """The models, the store and the functions of yours that a guard works with."""

    model: ModelSpec = None
    """The model to sample, such as `"openai:gpt-4o"` or `"hf:NAME"`. An integration uses the
    agent's own model if this is not set.
    """
    base_url: str | None = Field(default=None, repr=False)
    """The address of the model's server, such as `http://127.0.0.1:8000/v1`."""
    template_options: Mapping[str, Any] | None = Field(
        default=None, description='a dict such as {"enable_thinking": False}'
    )
    """Variables for the chat template of an `hf:` or `vllm:` model, such as `{"enable_thinking":
    False}`.
    """
    scorer: ModelSpec = None
    """An `hf:` or `vllm:` model that scores the candidates when the agent's model gives no
    probabilities.
    """
    scorer_url: str | None = Field(default=None, repr=False)
    """The address of a `vllm:` scorer's server."""
    same_meaning: str | Annotated[SameMeaning, NOT_ASYNC] | None = Field(
        default=None, description=f"an NLI model's name or {FUNCTION}"
    )
    """Groups replies by meaning, not by wording. Give the name of a natural language inference
    model, or a function that says whether two texts mean the same.
    """
    verify: object = None
    """Further checks on each write: a model to act as the judge, `"self"` to use the agent's model
    as the judge, `"identifiers"`, a function of `(messages, action)`, or a list of these.
    """
    calibration: InstanceOf[Calibration] | Path | None = Field(
        default=None, description="a file from agentguard calibrate"
    )
    """A file from `agentguard calibrate`. Its threshold replaces `escalate_below`."""
    store: object = Field(default=None, repr=False)
    """Where steps and reviews are kept: a SQLite file, a PostgreSQL URL or a `Store`. None reads
    AGENTGUARD_STORE, and False means no store.
    """
    escalate_if: Annotated[Predicate, NOT_ASYNC] | None = Field(default=None, description=FUNCTION)
    """A function that gets each decision, and returns True or a sentence to ask a person. While it
    can hold a reply, replies do not stream.
    """
    on_decision: Annotated[Callable[[Decision], object], NOT_ASYNC] | None = Field(
        default=None, description=FUNCTION
    )
    """A function that gets each decision. If it fails, that is logged and the step goes on."""
    on_tree: Annotated[Callable[[ResponseTree], object], NOT_ASYNC] | None = Field(
        default=None, description=FUNCTION
    )
    """A function that gets the response tree each time that it grows, on a local or vLLM model."""

    @field_validator("store")
    @classmethod
    def _names_a_store(cls, store: object) -> object:
        if store is True:
            raise InputError("store is True: use a path or a PostgreSQL URL.")
        return store


class Settings(TypedDict, total=False):
    """The keywords that `Guard` and the integrations take."""

    config: Config | str | os.PathLike[str] | None
    base_url: str | None
    template_options: Mapping[str, Any] | None
    scorer: ModelSpec
    scorer_url: str | None
    same_meaning: str | SameMeaning | None
    verify: object
    calibration: Calibration | str | os.PathLike[str] | None
    store: Store | str | os.PathLike[str] | Literal[False] | None
    escalate_if: Predicate | None
    on_decision: Callable[[Decision], object] | None
    on_tree: Callable[[ResponseTree], object] | None
    policy: str | Policy | Score
    k: int
    min_votes: int
    early_votes: Literal["predicted", "seen", "never"]
    alpha: float | None
    max_nodes: int
    extract: Extract | None
    prose: Mapping[str, Collection[str]]
    temperature: float | None
    max_tokens: int | None
    seed: int | None
    budget: Budget | None
    mode: Literal["enforce", "observe"]
    observe_share: float
    escalate_below: float
    read_only: Collection[str]
    trusted_tools: Collection[Any]
    repeatable: Collection[str]
    per_tool: Mapping[str, Override]
    guard_replies: bool | None
    rules: Sequence[Rule | Mapping[str, Any]]
    retries: int
    hold: float
    review_deadline: float
    review_limit: int
    audit_rate: float
    webhook: Webhook | None
    agent: str | None
    agent_version: str | None
    redact: str | Callable[[str], str] | None
    export_content: bool | None
    live_settings: bool


class SettingsWithModel(Settings, total=False):
    """`Settings`, for functions that also take the guard's model as a keyword."""

    model: ModelSpec


@dataclass(frozen=True)
class Config:
    """All of a guard's settings, in groups. A guard keeps its own in `Guard.config`.

    Example:
        config = Config.load("agentguard.toml").updated(k=5)
        config.sampling.k  # 5
        Guard(config=config)
    """

    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    gate: GateConfig = field(default_factory=GateConfig)
    reviews: ReviewConfig = field(default_factory=ReviewConfig)
    recording: RecordingConfig = field(default_factory=RecordingConfig)
    resources: Resources = field(default_factory=Resources)
    pinned: frozenset[str] = field(default=frozenset(), compare=False)
    """The settings that were given as keywords, which the store's versions cannot loosen."""

    @property
    def groups(self) -> dict[str, Any]:
        """Each group of settings, by its name."""
        return {name: group for name, group in vars(self).items() if name != "pinned"}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Config:
        """Read the settings in a TOML file."""
        return cls().updated(config=path)

    def updated(self, **settings: Any) -> Config:
        """Return a copy with some settings changed. Keywords outrank a file in `config=`."""
        source = settings.pop("config", None)
        if isinstance(source, Config):
            return source.updated(**settings)
        if source is not None:
            try:
                loaded = self.updated(**_read_toml(Path(source).expanduser()))
            except InputError as error:
                raise InputError(f"{source}: {error}") from None
            return replace(loaded, pinned=self.pinned).updated(**settings)
        pinned, groups = self.pinned.union(settings), {}
        for name, group in self.groups.items():
            if own := {key: settings.pop(key) for key in settings.keys() & vars(group).keys()}:
                groups[name] = group.updated(own)
        for unknown in settings:
            like = difflib.get_close_matches(unknown, SettingsWithModel.__annotations__, 1)
            cure = f"did you mean {like[0]}?" if like else "docs/reference/settings.md lists them."
            raise InputError(f"There is no setting {unknown!r}: {cure}")
        return replace(self, pinned=pinned, **groups)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"The file cannot be read ({error}).") from None
    if "config" in settings:
        raise InputError("One configuration file cannot name another: remove `config`.")
    # A path in the file is relative to the file, wherever the program was started.
    for name in ("store", "calibration"):
        if isinstance(value := settings.get(name), str) and "://" not in value:
            settings[name] = str(path.parent / Path(value).expanduser())
    return settings
