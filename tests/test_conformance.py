"""The checks that `agentguard doctor --conformance` runs against a user's endpoint."""

import pytest
from starlette.responses import JSONResponse
from typer.testing import CliRunner

from agentguard.cli import build
from agentguard.conformance import check_conformance
from agentguard.models import load_model
from testkit.provider import Say
from testkit.strict_providers import STRICT_PROVIDERS, Gemini
from testkit.strict_providers.base import require


@pytest.mark.parametrize("kind", STRICT_PROVIDERS)
def test_every_check_passes_on_a_provider_that_enforces_its_rules(strict, kind):
    mock = strict(kind)
    checks = check_conformance(load_model(mock.model, mock.url)).checks
    assert {name: check.detail for name, check in checks.items() if not check.works} == {}


def test_a_rule_that_the_guard_breaks_is_found(strict):
    class SignsTheArguments(Gemini):
        def check_calls(self, message):
            require('"amount": 1}' not in str(message), "The signature does not match.")

    mock = strict(SignsTheArguments)
    mock.amounts = iter(range(5, 99))
    checks = check_conformance(load_model(mock.model, mock.url)).checks
    assert {name: check.detail for name, check in checks.items() if not check.works} == {
        f"{how}: goes on after an edit": "status 400, about signature"
        for how in ("whole", "streamed")
    }


def test_a_model_that_calls_no_tool_leaves_the_verdicts_unknown(provider):
    provider.says = [Say("No.")]
    report = check_conformance(load_model("openai:m", provider.url))
    assert report.checks["whole: goes on after an edit"].works is None


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_report_holds_nothing_of_the_users(provider, flags):
    provider.faults = [JSONResponse({"error": {"message": "Bad API key sk-acme"}}, 401)] * 9
    arguments = ["--model", "openai:ft-acme", "--base-url", f"{provider.url}/acme", *flags]
    result = CliRunner().invoke(build(), ["doctor", "--conformance", *arguments])
    assert (result.exit_code, "status 401, about API key" in result.stdout) == (1, True)
    assert "acme" not in result.stdout
    assert "127.0.0.1" not in result.stdout
