import json

from hypothesis import given
from hypothesis import strategies as st

from agentguard import ToolCall
from agentguard.pages.edit_form import edit_form

WORDS = st.sampled_from(["a", "b", "", "object", "array", "string", "integer", "null", "#", "\r"])
KEYWORDS = st.sampled_from(
    ["a", "type", "properties", "items", "enum", "anyOf", "$ref", "required"]
)


def json_values(keys):
    leaves = st.none() | st.booleans() | st.integers() | WORDS
    return st.recursive(
        leaves, lambda own: st.lists(own, max_size=3) | st.dictionaries(keys, own), max_leaves=8
    )


def read_back(field):
    """The JSON that the page's script makes of a field that nobody has touched."""
    members = [(child.label, text) for child in field.children if (text := read_back(child))]
    if members and field.kind == "list":
        return f"[{','.join(text for _, text in members)}]"
    if members:
        return "{" + ",".join(f"{json.dumps(name)}:{text}" for name, text in members) + "}"
    if field.kind in ("list", "object") or not field.text:
        return field.blank
    return json.dumps(field.text) if field.kind == "text" else field.text


@given(json_values(KEYWORDS), st.dictionaries(WORDS, json_values(WORDS)))
def test_any_call_comes_back_from_the_form_of_any_schema(schema, arguments):
    parameters = {"type": "object", "properties": {"a": schema, "b": {"$ref": "#"}}}
    tools = [{"name": "t", "parameters": parameters}]
    form = edit_form(ToolCall(name="t", arguments=arguments), tools)
    assert json.loads(read_back(form)) == arguments
