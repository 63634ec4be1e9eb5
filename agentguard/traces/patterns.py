"""The patterns that find credentials and personal data in a text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from agentguard.traces.private_numbers import passes_luhn

SECRET = "[secret]"

# In JSON text a word can follow an escape such as \n.
_START = r"(?:(?<=\\[nrt])|(?<![\w\\]))"
_NAMES = (
    r"(?:pass(?:word|wd|phrase|code)|secret(?:[_-]?(?:access[_-]?)?key)?|(?:api|private|account)"
    r"[_ -]?key|(?:access|auth|refresh|session|bot|api|id|github|hf)[_-]?token)"
)
_SECRET_NAME = re.compile(rf"(?:{_NAMES}|^token|^authorization|^cookie)$", re.I)
_KEY_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "whsec_", "ghp_", "gho_", "ghs_", "ghu_"),
    *("github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-", "hf_", "gsk_", "lsv2_", "npm_", "AIza"),
)
# A pattern runs only on text that holds one of its words, which is far quicker to check.
_CREDENTIALS: list[tuple[Sequence[str], re.Pattern[str]]] = [
    (
        [prefix.lower() for prefix in _KEY_PREFIXES],
        re.compile(rf"{_START}()(?:{'|'.join(_KEY_PREFIXES)})(?=[\w-]{{0,60}}[A-Z\d])[\w-]{{20,}}"),
    ),
    (["akia", "asia"], re.compile(rf"{_START}()A[KS]IA[A-Z\d]{{16}}\b")),
    (["eyj"], re.compile(rf"{_START}(?<!-)()eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*")),
    (
        ["private key-"],
        re.compile(
            r"()-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:-----END [A-Z ]+-----|$)", re.S
        ),
    ),
    (["bearer "], re.compile(r"(bearer )(?=[\w.~+/=-]{0,60}[\d_])[\w.~+/=-]{8,}", re.I)),
    (["authorization"], re.compile(r"(authorization\W{1,6}(?:basic|token) )[\w+/=]{8,}", re.I)),
    (["://"], re.compile(r"(://[^\s:/@\"]{0,100}:)(?!\d+[?#])[^\s/\"]{1,200}(?=@)")),
    (["--"], re.compile(rf"(--(?:{_NAMES}|token) )(?=[^\s\"'\\]{{0,60}}[\d_])[^\s\"'\\]+")),
    (["cookie:"], re.compile(r"(cookie: )\w+=[^\n\"\\]+", re.I)),
    (
        ["pass", "secret", "key", "token", "pwd"],
        re.compile(
            rf"""((?:{_NAMES}|(?<![a-z_])token|pwd|(?-i:[A-Z]_(?:TOKEN|KEY|PASS)))(?:\\?["'])?"""
            # After a colon or "is", a plain word with more words behind it is prose.
            r"""(?:[ *]{0,4}=[ *]{0,4}|(?:[ *]{0,2}:[ *]{0,4}| is:? )(?=\[?\\?["']|[^\s*]{0,60}"""
            r"""[\d_!@#$%])|[ *]{0,2}:[ *]{0,4}(?=\w+(?:$|\n)))"""
            r"""(?:\[?\\?["'])?)(?!\[secret]|null\b|true\b|false\b|\d\d?\b)"""
            r"""(?:(?<=[^\\]")(?:[^"\\\n]|\\.)++|(?<=")[^"\\\n]+|(?<=')[^'\\\n]+|[^\s"'\\,;&{}\[\]]+)""",
            re.I,
        ),
    ),
]

_STREETS = "street st avenue ave road rd boulevard blvd lane ln drive dr court ct way place terrace"
_PERSONAL = {
    "[email]": re.compile(rf"{_START}(?<![.+-])[\w.+-]{{1,64}}@[\w-]+(?:\.[\w-]+)+"),
    "[iban]": re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3})?\b"),
    "[card]": re.compile(
        r"(?<![\w.-])[2-6](?:\d{12,18}|\d{3}(?:[ -]\d{4}){3}|\d{3}[ -]\d{6}[ -]\d{4,5})(?![\w-])"
    ),
    "[ssn]": re.compile(r"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])"),
    "[phone]": re.compile(
        r"(?<![\w.+-])(?:\+\d(?:[ ().-]{0,2}\d){7,14}"
        r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
        r"|0\d{2,4}[ -]\d{3,4}[ -]?\d{3,4})(?![\w-])"
    ),
    "[ip]": re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\.?\w)"),
    "[address]": re.compile(
        rf"{_START}\d{{1,6}}[A-Za-z]? (?:(?:[A-Z][\w'.-]{{0,30}}|\d+(?:st|nd|rd|th)) ){{1,4}}"
        rf"(?<!One )(?i:{'|'.join(_STREETS.split())})\b(?:,? (?:Suite|Apt\.?|Apartment|Unit) \w+)?"
        rf"|{_START}\d{{1,6}} [a-z]{{2,30}} (?:street|avenue|road|boulevard)\b"
    ),
}


def credentials(text: str) -> str:
    """Replace API keys, passwords and other credentials in a text with [secret]."""
    lowered = text.lower()
    for words, pattern in _CREDENTIALS:
        for word in words:
            if word in lowered:
                text = pattern.sub(rf"\1{SECRET}", text)
                break
    return text


def personal_data(text: str) -> str:
    """Hide emails, street and IP addresses, and phone, card, IBAN and social security numbers."""
    for label, pattern in _PERSONAL.items():
        text = pattern.sub(_card if label == "[card]" else label, text)
    return text


def _card(match: re.Match[str]) -> str:
    return "[card]" if passes_luhn(match[0]) else match[0]


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return whether a field with this name, such as `password`, holds a credential."""
    return bool(_SECRET_NAME.search(name))
