"""From a model's name, or a framework's model object, to a back end."""

import os
from collections.abc import Mapping
from typing import Any

from agentguard.errors import InputError, needs_extra
from agentguard.models.identity import DTYPES
from agentguard.models.protocol import Model


def load_model(
    spec: Any, base_url: str | None = None, template_options: Mapping[str, Any] | None = None
) -> Model:
    """Return the back end for a name such as "openai:gpt-4o", a folder, or a model object.

    A local model's name or folder may end in a precision, as in "hf:NAME:int8".
    """
    path = os.path.expanduser(spec) if isinstance(spec, str | os.PathLike) else ""
    kind, name, dtype = _parse(path)
    if template_options and kind not in ("hf", "vllm"):
        raise InputError(
            "template_options needs a model that is named as hf:NAME or vllm:NAME. "
            "If you build a LocalModel or a VllmModel yourself, pass the options to it."
        )
    if isinstance(spec, Model):
        return spec
    if not isinstance(spec, str | os.PathLike):
        return _adapted(spec)
    if kind == "hf" and name:
        if base_url:
            raise InputError(f"base_url is for servers: drop it, or use openai:{name}.")
        with needs_extra("local", "A local model"):
            from agentguard.models.local import LocalModel
        return LocalModel(name, dtype=dtype, template_options=template_options)
    served = "" if name == "*" else name  # A nameless model takes the name in each request.
    if kind in ("openai", "openai-responses") and name:
        from agentguard.models.openai import OpenAIModel

        return OpenAIModel(
            served, base_url=base_url, api="chat" if kind == "openai" else "responses"
        )
    if kind == "anthropic" and name:
        with needs_extra("anthropic", "An anthropic: model"):
            from agentguard.models.anthropic import AnthropicModel
        return AnthropicModel(served, base_url=base_url)
    if kind == "vllm" and name:
        from agentguard.models.vllm import VllmModel

        return VllmModel(name, base_url=base_url, template_options=template_options)
    raise InputError(
        f"Unknown model {path!r}: use hf:NAME, openai:NAME, anthropic:NAME, vllm:NAME "
        "or an existing folder."
    )


def _parse(spec: str) -> tuple[str, str, str | None]:
    """Split a model's name into its kind, its own name and, for a local model, its precision."""
    if os.path.isdir(spec):
        return "hf", spec, None
    rest, _, dtype = spec.rpartition(":")
    if rest.startswith("hf:") and dtype.isalnum() and not os.path.isdir(spec[3:]):
        return "hf", rest.removeprefix("hf:"), dtype
    if dtype in DTYPES and os.path.isdir(rest):
        return "hf", rest, dtype
    kind, _, name = spec.partition(":")
    return kind, name, None


def _adapted(model: object) -> Model:
    from importlib.metadata import entry_points

    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    for adapter in entry_points(group="agentguard.adapters"):
        if adapter.name in packages:
            adapted: Model = adapter.load()(model)
            return adapted
    raise InputError(
        f"A {type(model).__name__} is not a model: pass a name such as hf:NAME, a LangChain chat "
        "model, or an object with `name`, `capabilities` and `sample`."
    )
