import html
import json

from tests.support.exports import bring_in, exported, outline, webui
from webapp.transfer.open_webui import FAILED

QUESTION = {"role": "user", "content": "Rye?"}
WITH_A_TOOL = [
    (None, "user", "Rye?"),
    (1, "assistant", ""),
    (2, "tool", '{"rye": "<80%"}'),
    (3, "assistant", "Yes."),
]


def test_branches_tags_and_dates_are_kept(client):
    chat = webui(
        QUESTION,
        {"role": "assistant", "content": "Yes.", "model": "llama3"},
        {"role": "assistant", "content": "No.", "parentId": "m0"},
        {"role": "assistant", "content": "", "parentId": "m0", "error": {"content": "Down"}},
        current=1,
        pinned=True,
        meta={"tags": ["Baking"]},
    )

    report = bring_in(client, [chat])

    document = exported(client)
    assert outline(document)[1:] == [(1, "assistant", "Yes."), (1, "assistant", "No.")]
    assert (document["leaf"], document["tags"], document["pinned"]) == (2, ["baking"], True)
    assert document["messages"][1]["created_at"] == "2023-11-14T22:13:21+00:00"
    assert document["messages"][1]["model"] == "llama3"
    assert list(report["skipped"]) == [FAILED]


def test_reasoning_and_tools_written_as_html_become_steps(client):
    arguments, result = (html.escape(json.dumps(x)) for x in ('{"q": 1}', '{"rye": "<80%"}'))
    content = (
        '<details type="reasoning" done="true" duration="2">\n<summary>Thought</summary>\n'
        "> Flour\n> first\n</details>\n"
        f'<details type="tool_calls" done="true" id="1" name="look" arguments="{arguments}" '
        f'result="{result}">\n<summary>Tool Executed</summary>\n</details>\nYes.'
    )

    bring_in(client, [webui(QUESTION, {"role": "assistant", "content": content})])

    document = exported(client)
    assert outline(document) == WITH_A_TOOL
    assert document["messages"][1]["reasoning"] == "Flour\nfirst"
    assert document["messages"][2]["tool_arguments"] == {"q": 1}


def test_a_reply_kept_as_output_items_becomes_steps_and_keeps_an_edit(client):
    result = [{"type": "input_text", "text": '{"rye": "<80%"}'}]
    output = [
        {"type": "reasoning", "content": [{"type": "output_text", "text": "Flour"}]},
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": '{"q": 1}'},
        {"type": "function_call_output", "call_id": "c", "output": result},
        {"type": "message", "content": [{"type": "output_text", "text": "Yes."}]},
    ]
    for content in ("", "Yes.", "Edited."):
        reply = {"role": "assistant", "content": content, "output": output}
        bring_in(client, [webui(QUESTION, reply, id=f"w{content}")])

        assert outline(exported(client)) == [*WITH_A_TOOL[:3], (3, "assistant", content or "Yes.")]


def test_a_bare_chat_with_only_a_list_of_messages_is_read(client):
    messages = [QUESTION, {"role": "Assistant ", "content": "Yes."}]

    bring_in(client, {"history": {}, "messages": messages, "timestamp": 1_700_000_000_000})

    document = exported(client)
    assert outline(document) == [(None, "user", "Rye?"), (1, "assistant", "Yes.")]
    assert (document["title"], document["created_at"]) == ("Rye?", "2023-11-14T22:13:20+00:00")
