import pytest

from tests.agentlib.samples import Document, results
from webapp.agentlib import AgentMemory, ApplicationAgent, ChatAgent, HasMemory, has_memory


class TutorAgent(ChatAgent):
    memory = has_memory()


class CoachAgent(ChatAgent):
    memory = has_memory()


class DiaryAgent(ChatAgent):
    memory = has_memory(scope="diary")


class ClerkAgent(ApplicationAgent, HasMemory):
    memorable: Document | None = None
    memory = has_memory()


@pytest.fixture
def use(provider):
    def use(agent, name, **arguments):
        provider.call_tool(name, **arguments).reply("Done.")
        agent.prompt("Go", tools=agent.tools).generate()
        return results(provider.requests[-1])[-1]

    return use


def test_agents_share_a_subjects_notes_and_each_note_names_its_author(use, alice):
    saved = use(TutorAgent(user=alice), "save_memory", content="Likes owls", category="taste")

    recalled = use(CoachAgent(user=alice), "recall_memory")

    assert saved == {"saved": True, "id": 1, "content": "Likes owls"}
    [entry] = recalled["entries"]
    assert recalled["count"] == 1
    assert entry.pop("created_at").endswith("+00:00")
    assert entry == {"content": "Likes owls", "category": "taste", "source_agent": "TutorAgent"}


def test_other_people_and_other_scopes_do_not_see_a_note(use, alice, bob):
    use(TutorAgent(user=alice), "save_memory", content="Likes owls")

    for agent in (TutorAgent(user=bob), DiaryAgent(user=alice)):
        assert use(agent, "recall_memory") == {"count": 0, "entries": []}


def test_recall_filters_by_category_and_gives_the_newest_up_to_its_limit(use, alice):
    for content, category in (("A", "Taste"), ("B", "work"), ("C", "taste"), ("D", None)):
        AgentMemory.of(alice).remember(content, category)

    def recalled(**arguments):
        entries = use(TutorAgent(user=alice), "recall_memory", **arguments)["entries"]
        return "".join(entry["content"] for entry in entries)

    assert [recalled(), recalled(category="TASTE"), recalled(limit=2)] == ["DCBA", "CA", "DC"]


def test_the_memorable_field_is_the_subject(use):
    use(ClerkAgent(memorable=Document(3)), "save_memory", content="Signed")

    assert AgentMemory.of(Document(3)).summary_list == ["Signed"]


def test_with_no_subject_both_tools_give_an_error(use):
    assert ClerkAgent().memory is None
    assert "nobody" in use(ClerkAgent(), "save_memory", content="Lost")["error"]
    assert "nobody" in use(ClerkAgent(), "recall_memory")["error"]


@pytest.mark.parametrize("content", [" ", "x" * 10_001], ids=["blank", "too long"])
def test_a_note_that_cannot_be_kept_gives_the_limit(use, alice, content):
    assert "1 to 10,000" in use(TutorAgent(user=alice), "save_memory", content=content)["error"]


def test_a_chat_agent_has_no_memory_tools_until_it_declares_them(use, alice):
    assert "no tool" in use(ChatAgent(user=alice), "save_memory", content="Sneaked in")["error"]


def test_notes_can_be_kept_and_read_with_no_agent(alice, bob):
    memory = AgentMemory.of(alice, scope="default")
    assert memory.to_prompt() == ""
    first = memory.remember("Likes owls", source_agent="TutorAgent")
    memory.remember("Lives in\nOslo")

    assert AgentMemory.of(alice).id == memory.id
    assert [entry.content for entry in memory.recall(limit=1)] == ["Lives in\nOslo"]
    assert memory.to_prompt().splitlines()[1:] == ["- Likes owls (TutorAgent)", "- Lives in Oslo"]
    assert AgentMemory.of(bob).forget(first.id) is False
    assert memory.forget(first.id) is True
    assert memory.summary_list == ["Lives in\nOslo"]


def test_the_tool_definitions_need_no_agent():
    save, recall = HasMemory.tool_definitions()

    assert (save["name"], save["parameters"]["required"]) == ("save_memory", ["content"])
    assert (recall["name"], [*recall["parameters"]["properties"]]) == (
        "recall_memory",
        ["category", "limit"],
    )
