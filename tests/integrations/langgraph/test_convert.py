from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages

from agentguard_langgraph.convert import to_prompt

TEXT = st.text(max_size=5)
COMMON = {
    "content": TEXT | st.lists(st.builds(dict, type=st.just("text"), text=TEXT), max_size=2),
    "name": st.none() | TEXT,
    "id": st.none() | TEXT,
    "additional_kwargs": st.sampled_from([{}, {"refusal": "No."}]),
}
CALLS = st.sampled_from([[], [{"name": "refund", "args": {"amount": 5}, "id": "1"}]])
MESSAGES = st.builds(HumanMessage, **COMMON) | st.builds(AIMessage, tool_calls=CALLS, **COMMON)


@given(st.lists(MESSAGES, min_size=1, max_size=4))
def test_a_history_reads_as_langchain_itself_converts_it(messages):
    assert list(to_prompt(messages, []).messages) == convert_to_openai_messages(messages)
