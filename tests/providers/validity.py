"""The rules that providers hold a request to, written apart from the code that obeys them."""

import json
import re
from itertools import pairwise


def assert_valid(body, provider):
    (_assert_valid_items if "input" in body else _assert_valid_messages)(body, provider)


def _assert_valid_call(call):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["name"])
    assert isinstance(json.loads(call["arguments"]), dict)


def _assert_valid_messages(body, provider):
    messages, unanswered, ids = body["messages"], [], []
    for message in messages:
        assert message["role"] in ("system", "user", "assistant", "tool")
        if message["role"] == "tool":
            assert message["tool_call_id"] == unanswered.pop(0)
            assert message["content"]
            continue
        assert not unanswered
        for call in (calls := message.get("tool_calls", ())):
            _assert_valid_call(call["function"])
            unanswered.append(call["id"])
        ids += unanswered
        assert calls or (str(message["content"]).strip() and message["content"])
        if provider == "deepseek" and message["role"] == "assistant":
            assert isinstance(message["reasoning_content"], str)
        if provider == "gemini" and calls:
            assert (calls[0].get("extra_content") or message["extra_content"])["google"]
        if provider in ("groq", "mistral"):
            assert message.keys() <= {"role", "content", "tool_calls"}
    assert not unanswered
    assert len(set(ids)) == len(ids)
    shape = "[A-Za-z0-9]{9}" if provider == "mistral" else ".{1,40}"
    assert provider not in ("mistral", "openai") or all(re.fullmatch(shape, i) for i in ids)
    roles = [message["role"] for message in messages]
    assert set(roles) != {"system"}
    if provider in ("mistral", "gemini", "anthropic", "llamacpp", "vllm"):
        assert "system" not in roles[1:]
        turns = [role for role in roles if role != "system"]
        assert turns[0] == "user" and turns[-1] != "assistant"
        refused = {("tool", "user"), ("user", "user"), ("assistant", "assistant")}
        assert not refused & set(pairwise(turns))


def _assert_valid_items(body, provider):
    items, unanswered, ids = body["input"], set(), []
    assert items and body["store"] is False
    for item, following in pairwise([*items, {}]):
        match item.get("type"):
            case "function_call":
                _assert_valid_call(item)
                unanswered.add(item["call_id"])
                ids.append(item["call_id"])
            case "function_call_output":
                unanswered.remove(item["call_id"])
            case "reasoning":
                assert item.get("encrypted_content") or item.get("content")
                assert "status" not in item
                assert following.get("type") in ("reasoning", "message", "function_call")
            case _:
                assert item["content"]
                assert item["role"] == "assistant" or not unanswered
    assert not unanswered
    assert len(set(ids)) == len(ids)
