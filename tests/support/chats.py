"""Stored chats, written without running a turn."""

from webapp.storage import AgentContext
from webapp.storage.database import database


def make_chat(owner, *messages, **columns):
    """Strings take turns as questions and replies. A dict is a message's columns."""
    names = {"agent_name": "ShopAgent", "agent": "shop", "action_name": "chat", "name": "chat"}
    chat = AgentContext(owner_id=owner.id, **{**names, "is_chat": True, **columns}).save()
    return add_messages(chat, *messages)


def add_messages(chat, *messages):
    rows = [
        {"role": ("user", "assistant")[n % 2], "content": m} if isinstance(m, str) else m
        for n, m in enumerate(messages)
    ]
    if rows:
        database().write(lambda connection: chat.append(connection, rows))
    return chat.reload()
