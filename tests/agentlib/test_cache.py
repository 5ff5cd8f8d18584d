import dataclasses
import itertools
import time

import pytest

from tests.agentlib.samples import Document, of_kind, results
from webapp.agentlib import (
    ChatAgent,
    MemoryStore,
    ToolFinished,
    cached,
    configure,
    has_context,
    tool,
    tool_cache,
)


@pytest.fixture(params=["table", "memory"])
def fetch(request, database):
    """Each fresh result has the next number."""
    numbers = itertools.count(1)
    if request.param == "memory":
        tool_cache.store = MemoryStore()

    def fetch(compute=lambda: {"n": next(numbers)}, **options):
        return tool_cache.fetch(compute, **{"tool": "t", "args": {}, "scope": None} | options)

    return fetch


@pytest.fixture
def ask(provider):
    def ask(agent, name="my_orders"):
        provider.call_tool(name).reply("Done.")
        agent.answer("Go").generate()
        return results(provider.requests[-1])[-1]

    return ask


class OrdersAgent(ChatAgent):
    @tool
    @cached(ttl=60)
    def my_orders(self) -> dict:
        return {"of": getattr(self.user, "name", None)}

    @tool
    @cached(shared=True)
    def rates(self) -> dict:
        return {"fetched_by": type(self).__name__}


def test_a_replayed_dict_says_so_and_other_values_come_back_as_they_were(fetch):
    assert [fetch(), fetch()] == [{"n": 1}, {"n": 1, "cached": True}]
    for value in ("text", [1], 0, False):
        assert fetch(lambda v=value: v, tool=repr(value)) == fetch(tool=repr(value)) == value


def test_the_key_ignores_the_order_of_arguments_at_any_depth(fetch):
    fetch(args={"a": 1, "b": [{"x": 1, "y": 2}]})

    assert fetch(args={"b": [{"y": 2, "x": 1}], "a": 1})["n"] == 1
    assert fetch(args={"b": [{"y": 1, "x": 2}], "a": 1})["n"] == 2
    assert fetch(args={"a": 1, "b": [{"x": 1, "y": 2}]}, tool="other")["n"] == 3


def test_errors_none_and_exceptions_are_never_cached(fetch):
    assert fetch(lambda: {"error": "HTTP 503"}) == {"error": "HTTP 503"}
    assert fetch(lambda: None) is None
    with pytest.raises(ZeroDivisionError):
        fetch(lambda: 1 / 0)

    assert fetch() == {"n": 1}


def test_an_entry_expires_after_its_own_ttl_or_the_default(fetch):
    assert tool_cache.default_ttl == 300
    fetch(tool="own", ttl=0.001)
    tool_cache.default_ttl = 0.001
    fetch(tool="default")
    fetch(tool="long", ttl=60)

    time.sleep(0.002)

    assert [fetch(tool=name)["n"] for name in ("own", "default", "long")] == [4, 5, 3]


def test_the_cache_can_be_switched_off(fetch):
    fetch()
    tool_cache.enabled = False
    assert [fetch(), fetch()] == [{"n": 2}, {"n": 3}]

    tool_cache.enabled = True
    assert fetch()["n"] == 1


def test_a_scope_keeps_an_entry_to_itself(fetch, alice, bob):
    scopes = [alice, bob, Document(alice.id), None, alice]

    assert [fetch(scope=scope)["n"] for scope in scopes] == [1, 2, 3, 4, 1]


def test_the_default_store_outlasts_the_process_that_filled_it(database):
    tool_cache.fetch(lambda: "first", tool="t", args={}, scope=None)

    configure()
    tool_cache.__init__()

    assert tool_cache.fetch(lambda: "second", tool="t", args={}, scope=None) == "first"


def test_a_memory_store_keeps_only_its_newest_entries():
    store = MemoryStore(size=2)
    for key in "abc":
        store.set(key, key, 60)

    assert [store.get(key) for key in "abc"] == [None, "b", "c"]


def test_two_people_with_the_same_call_each_get_their_own_result(ask, alice, bob):
    assert [ask(OrdersAgent(user=user)) for user in (alice, bob, alice, bob)] == [
        {"of": "alice"},
        {"of": "bob"},
        {"of": "alice", "cached": True},
        {"of": "bob", "cached": True},
    ]


def test_with_no_user_or_one_that_has_no_id_nothing_private_is_kept(ask):
    class GuestAgent(OrdersAgent):
        @property
        def owner(self):
            return None

    Guest = dataclasses.make_dataclass("Guest", ["name"])

    assert [ask(OrdersAgent()), ask(OrdersAgent())] == [{"of": None}] * 2
    assert [ask(GuestAgent(user=Guest(name))) for name in "ab"] == [{"of": "a"}, {"of": "b"}]


def test_private_tools_of_the_same_name_do_not_collide(ask, alice):
    class LibraryAgent(ChatAgent):
        @tool
        @cached
        def my_orders(self) -> dict:
            return {"books": 2}

    ask(OrdersAgent(user=alice))

    assert ask(LibraryAgent(user=alice)) == {"books": 2}


def test_a_private_result_about_one_document_is_not_replayed_for_another(ask, alice):
    class ReaderAgent(ChatAgent):
        document: Document
        notes = has_context(contextual="document")

        @tool
        @cached
        def first_page(self) -> dict:
            return {"document": self.document.id}

    pages = [ask(ReaderAgent(user=alice, document=Document(n)), "first_page") for n in (1, 2, 1)]

    assert pages == [{"document": 1}, {"document": 2}, {"document": 1, "cached": True}]


def test_a_shared_result_serves_any_user_agent_or_job(ask, alice, bob):
    class BankAgent(ChatAgent):
        @tool
        @cached(shared=True)
        def rates(self) -> dict:
            return {"fetched_by": "BankAgent"}

    ask(OrdersAgent(user=alice), "rates")

    replay = {"fetched_by": "OrdersAgent", "cached": True}
    assert ask(BankAgent(user=bob), "rates") == replay
    assert tool_cache.fetch(dict, tool="rates", args={}, scope=None) == replay


def test_a_watcher_can_tell_a_replay_from_a_fresh_call(alice, provider):
    provider.call_tool("my_orders").call_tool("my_orders").reply("Done.")

    events = list(OrdersAgent(user=alice).answer("Go").stream())

    assert [event.cached for event in of_kind(ToolFinished, events)] == [False, True]


def test_deleting_a_chat_deletes_what_it_cached(ask, alice):
    agent = OrdersAgent(user=alice)
    ask(agent)

    agent.conversation.record.delete()

    assert ask(OrdersAgent(user=alice)) == {"of": "alice"}
