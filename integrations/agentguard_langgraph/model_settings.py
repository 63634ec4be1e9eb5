"""Reading and changing a LangChain model's settings, wherever the user put them.

A temperature, for example, can be a field of the model, a keyword of a binding, or a key of
`model_kwargs` or `extra_body`. Providers differ in which one wins, so a change goes to all.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding
from pydantic.alias_generators import to_camel

from agentguard import InputError
from agentguard.models.quirks import Provider, provider_at

_CONTAINERS = (
    "model_kwargs",
    "extra_body",
    "options",
    "generation_config",
    "pipeline_kwargs",
    "inferenceConfig",
    "additional_model_request_fields",
    "additionalModelRequestFields",
)
"""Settings that hold further settings."""


def innermost(model: Any) -> BaseChatModel:
    """Return the chat model inside any bindings and retries."""
    if isinstance(model, BaseChatModel):
        return model
    if "bound" not in vars(model):
        raise InputError(
            f"The guard cannot make a {type(model).__name__} give independent samples: pass a "
            "plain chat model, and put fallbacks in middleware before GuardMiddleware."
        )
    return innermost(model.bound)


def quirks_of(model: BaseChatModel) -> Provider:
    """Return what is known of the model's provider."""
    address = getattr(getattr(model, "root_client", None), "base_url", None)
    address = address or getattr(model, "anthropic_api_url", None)
    quirks = provider_at(str(address or ""))
    if is_openai(model) or "ollama" in model._llm_type:
        return quirks
    # Other classes call hosted APIs, where the temperature is the only setting whose default can
    # make samples too alike.
    return Provider(quirks.rejects, quirks.unknown_defaults[:1])


def is_openai(model: BaseChatModel) -> bool:
    """Return whether the model is ChatOpenAI or one of its relatives."""
    return any(kind.__name__ == "BaseChatOpenAI" for kind in type(model).__mro__)


def is_anthropic(model: BaseChatModel) -> bool:
    """Return whether the model is ChatAnthropic or one of its relatives."""
    return any(kind.__name__ == "ChatAnthropic" for kind in type(model).__mro__)


def with_clients(model: BaseChatModel, original: BaseChatModel) -> BaseChatModel:
    """Return a copy of the model that holds its SDK clients. ChatAnthropic makes them when used."""
    model = model.model_copy()
    for name in ("_client", "_async_client") if is_anthropic(model) else ():
        vars(model)[name] = getattr(original, name)
    return model


def places_in(model: Any) -> Iterator[Mapping[str, Any]]:
    """Yield every mapping that holds settings of the model, the outermost binding first."""
    while not isinstance(model, BaseChatModel):
        yield from nested_places(getattr(model, "kwargs", {}))
        model = model.bound
    yield from nested_places(vars(model))


def nested_places(settings: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the settings, and each mapping of further settings inside them."""
    yield settings
    for key in _CONTAINERS:
        if isinstance(settings.get(key), Mapping):
            yield from nested_places(settings[key])


def values_of(model: Any, name: str) -> list[Any]:
    """Return every value that the user gave a setting, the outermost binding's first."""
    keys = {name, to_camel(name)}
    return [place[key] for place in places_in(model) for key in keys if place.get(key) is not None]


def can_set(model: Any, name: str) -> bool:
    """Return whether `with_settings` has a place for this setting."""
    inner = innermost(model)
    has_field = name in type(inner).model_fields
    return has_field or (name == "top_k" and is_openai(inner)) or bool(values_of(model, name))


def with_settings(model: Any, settings: Mapping[str, Any]) -> Any:
    """Return a copy of the model, or of its binding, with the settings changed everywhere."""
    unset = {name: value for name, value in settings.items() if not values_of(model, name)}
    return _copied(model, settings, unset)


def _copied(model: Any, settings: Mapping[str, Any], unset: Mapping[str, Any]) -> Any:
    if not isinstance(model, BaseChatModel):
        update = {"bound": _copied(model.bound, settings, unset)}
        if isinstance(model, RunnableBinding):
            kwargs = update["kwargs"] = _replaced(model.kwargs, settings)
            if "extra_body" in kwargs:  # A binding's extra_body replaces the model's.
                kwargs["extra_body"] = _extra_body(kwargs, innermost(model), unset)
        return model.model_copy(update=update)
    fields = type(model).model_fields
    update = _replaced({name: getattr(model, name) for name in fields}, settings)
    update |= {name: value for name, value in unset.items() if name in fields}
    if unset.keys() - fields.keys():
        update["extra_body"] = _extra_body(update, model, unset)
    return model.model_copy(update={k: v for k, v in update.items() if v is not getattr(model, k)})


def _extra_body(
    place: Mapping[str, Any], model: BaseChatModel, unset: Mapping[str, Any]
) -> dict[str, Any]:
    without_field = {k: v for k, v in unset.items() if k not in type(model).model_fields}
    return {**(place["extra_body"] or {}), **without_field}


def _replaced(place: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    new = {key: value for name, value in settings.items() for key in (name, to_camel(name))}
    result = dict(place)
    for key, value in place.items():
        if key in new and value is not None:
            result[key] = new[key]
        elif key in _CONTAINERS and isinstance(value, Mapping):
            result[key] = _replaced(value, settings)
    return result
