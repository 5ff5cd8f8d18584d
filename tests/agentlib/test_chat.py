import pytest

from tests.agentlib.samples import DeskAgent, said
from webapp.agentlib import AgentContext, AgentMessage, ChatAgent


@pytest.mark.parametrize(
    ("name", "slug", "title"),
    [
        ("ShopAgent", "shop", "Shop"),
        ("ShopFloorAgent", "shop-floor", "Shop floor"),
        ("HTTPProbeAgent", "http-probe", "Http probe"),
        ("Concierge", "concierge", "Concierge"),
        ("Agent", "agent", "Agent"),
    ],
)
def test_a_slug_is_the_class_name_without_agent_in_kebab_case(name, slug, title):
    agent = type(name, (ChatAgent,), {})

    assert (agent.slug, agent.title, agent.description) == (slug, title, "")


def test_the_description_is_the_first_paragraph_of_the_docstring():
    class ShopAgent(ChatAgent):
        """Answers questions
        about orders.

        A note for maintainers.
        """

    assert ShopAgent.description == "Answers questions about orders."


def test_a_chat_goes_on_by_its_id_and_otherwise_a_new_one_starts(alice, provider):
    provider.reply("One.").reply("Other.").reply("Two.")
    first = DeskAgent(user=alice)
    first.answer("  First\nquestion").generate()
    DeskAgent(user=alice).answer("Elsewhere").generate()

    DeskAgent(user=alice, chat_id=first.chat_id).answer("Second").generate()

    assert [len(request["messages"]) for request in provider.requests] == [2, 2, 4]
    assert said(first.conversation.messages)[-1] == ("assistant", "Two.")
    assert [chat.title for chat in AgentContext.select()] == ["First question", "Elsewhere"]


def test_someone_elses_chat_cannot_be_continued(alice, bob, provider):
    provider.reply("One.")
    agent = DeskAgent(user=alice)
    agent.answer("Private").generate()

    for stranger in (bob, None):
        with pytest.raises(LookupError, match="no chat"):
            DeskAgent(user=stranger, chat_id=agent.chat_id).answer("Let me in").generate()
        with pytest.raises(LookupError, match="no chat"):
            DeskAgent(user=stranger, chat_id=agent.chat_id).prompt("Let me in").generate()

    assert (len(provider.requests), AgentMessage.select().count()) == (1, 2)


def test_a_message_that_is_refused_leaves_no_empty_chat(alice):
    with pytest.raises(ValueError, match="not blank"):
        DeskAgent(user=alice).answer(" ")

    assert AgentContext.select().count() == 0
