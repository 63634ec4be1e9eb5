"""Finding card numbers, security codes, PINs and national ids, but not order numbers.

A number is private if a label says so, as in "CVV 737" or a field named `ssn`. With no label, it is
private if it has the form of a card number or a national id, and nothing calls it another id.
"""

from __future__ import annotations

import re
from functools import lru_cache, partial
from typing import NamedTuple

# In JSON text a word can follow an escape such as \n.
_START = r"(?:(?<=\\[nrt])|(?<![a-z0-9_.+-]))"
_END = r"(?![a-z0-9_]|[.,/-]\d)"
_WORD_START = r"(?:(?<=\\[nrt])|(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
_NUMBER = r"(?:[ _-]?(?:numbers?|num|no|nr|code|id)(?![a-z]))?"
# What may stand between a label and its number, as in `"pin": "` or "PIN for my card is ".
_LINK = (
    r"(?: (?:for|of|on)(?: [a-z]{1,12}){1,4}?)?(?:'s| is| was| to| should be)?"
    r"""[\s"'\\:=#*()\[>.-]{0,8}"""
)
_LABEL_REACH = 60
_LONGEST_ANSWER = 60


class _Kind(NamedTuple):
    """One kind of private number: what replaces it, and how it is labelled and written."""

    mask: str
    hint: re.Pattern[str]
    """A quick search of lowercase text for a label. `labelled` runs only if this finds one."""
    label: re.Pattern[str]
    field: re.Pattern[str]
    value: re.Pattern[str]
    labelled: re.Pattern[str]


def _kind(mask: str, labels: str, value: str) -> _Kind:
    labels = labels.replace(" ", "[ _-]?")
    label = rf"{_WORD_START}(?:{labels}){_NUMBER}(?![a-z])"
    patterns = label, f"{label}$", f"{_START}(){value}{_END}", f"({label}{_LINK}){value}{_END}"
    return _Kind(mask, re.compile(labels), *(re.compile(pattern, re.I) for pattern in patterns))


_KINDS = [
    _kind("[card]", "(?:credit |debit )?card|cc|pan", r"\d(?:[ -]?\d){12,18}"),
    _kind(
        "[security code]",
        "cv[vcn]2?|ccv|csc(?![0-9])|security code|card (?:verification (?:value|code)|code)",
        r"\d{3,4}",
    ),
    _kind("[pin]", "pin(?![_-]?id)", r"\d{4,8}"),
    _kind("[ssn]", "ssn|social security", r"\d{3}[ .-]?\d\d[ .-]?\d{4}"),
    _kind(
        "[national id]",
        "national (?:id|identity|identification|insurance)|social insurance|tax(?:payer)? id|itin"
        "|passport|nino|aadhaa?r|cpf|dni|nie|bsn|pesel|personnummer|nric|curp|codice fiscale",
        r"(?:[a-z]{2}(?: \d\d){3} [a-d]"
        r"|(?=(?:[a-z .-]{0,6}\d){6})[a-z]{0,6}\d(?:[a-z\d]|[ .-](?=\d)){5,19})",
    ),
]
_DIGITS = re.compile(r"\d\d")
_LONG_NUMBER = re.compile(r"\d(?:[ .-]?\d){5}")

_CARD = re.compile(
    rf"{_START}()(?:[2-6]\d{{13,18}}|[2-6]\d{{3}}(?P<gap>[ .-])"
    r"(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}|\d{6}(?P=gap)\d{4,5}))(?![a-z0-9_]|[.-]\d)",
    re.I,
)
_ISSUED = re.compile(r"(?:4\d|5[0-8]|2[2-7]|35|6\d)\d{14}|3[47]\d{13}|3[0689]\d{12}|62\d{15,17}")
_CODE_AFTER_CARD = re.compile(
    rf"(\[card][\s,;|]{{1,3}}(?:exp[a-z]*\W{{1,3}})?\d\d?[/|]\d\d(?:\d\d)?[\s,;|]{{1,3}})\d{{3,4}}{_END}",
    re.I,
)
_SSN = re.compile(rf"{_START}()(?!000|666)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}{_END}", re.I)
_NATIONAL_ID = re.compile(
    # The United Kingdom's insurance number and Brazil's CPF, as they are printed.
    rf"{_START}()(?:(?-i:[A-Z]{{2}}(?: \d\d){{3}} [A-D])|\d{{3}}\.\d{{3}}\.\d{{3}}-\d\d){_END}",
    re.I,
)
_OTHER_ID = re.compile(
    rf"{_WORD_START}(?:order|tracking|invoice|ticket|booking|reservation|confirmation|reference|ref"
    r"|transaction|shipment|parcel|item|product|part|sku|serial|imei|barcode|case|timestamp|id)s?"
    rf"{_NUMBER}(?: is)?"
    r"""[\s"'\\:=#*(\[.-]{0,8}$""",
    re.I,
)
_JSON_VALUE_START = re.compile(r'": ?$')


def passes_luhn(number: str) -> bool:
    """Return whether a number has a valid check digit, as every card number does."""
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return not (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10


def mask_numbers(text: str, field: str = "") -> str:
    """Replace the private numbers in a text. `field` is the name that the text is stored under."""
    if not _DIGITS.search(text):
        return text
    for kind in _kinds_named(field):
        if kind.value.fullmatch(text.strip()):
            return kind.mask
    if _LONG_NUMBER.search(text):
        text = _CARD.sub(partial(_card, field), text)
        text = _SSN.sub(partial(_unless_other_id, "[ssn]", field), text)
        text = _NATIONAL_ID.sub(partial(_unless_other_id, "[national id]", field), text)
    lowered = text.lower()
    for kind in _KINDS:
        if kind.hint.search(lowered):
            text = kind.labelled.sub(partial(_replaced, kind.mask), text)
    if "[card]" in text.lower():
        text = _CODE_AFTER_CARD.sub(r"\1[security code]", text)
    return text


def mask_answer(answer: str, question: str) -> str:
    """Replace the number in a short answer, if the question asked for a private one."""
    if len(answer) <= _LONGEST_ANSWER and _DIGITS.search(answer):
        for kind in _KINDS:
            if kind.label.search(question):
                answer = kind.value.sub(partial(_unless_other_id, kind.mask, ""), answer)
    return answer


@lru_cache(maxsize=4096)
def _kinds_named(field: str) -> list[_Kind]:
    return [kind for kind in _KINDS if kind.field.search(field)]


def _card(field: str, match: re.Match[str]) -> str:
    if not (_ISSUED.fullmatch(re.sub(r"\D", "", match[0])) and passes_luhn(match[0])):
        return match[0]
    # One long id in ten has a valid check digit by chance, but ids are not printed in groups.
    return "[card]" if match["gap"] else _unless_other_id("[card]", field, match)


def _unless_other_id(mask: str, field: str, match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - _LABEL_REACH) : match.start()] or field
    return match[0] if _OTHER_ID.search(before) else _replaced(mask, match)


def _replaced(mask: str, match: re.Match[str]) -> str:
    """Keep the label. A bare number in JSON text becomes a string, so that it still parses."""
    start = match.end(1)
    is_in_json = _JSON_VALUE_START.search(match.string, max(0, start - 3), start)
    return match[1] + (f'"{mask}"' if is_in_json else mask)
