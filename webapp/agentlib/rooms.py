"""Who may hear of an event."""


def user_room(user_id: int | str | None) -> str:
    return f"user:{user_id}"


def stream_owner(stream_id: str) -> str | None:
    """The user id in `tool_status:<user id>:<uuid>`."""
    kind, _, rest = stream_id.partition(":")
    user_id, found, _ = rest.partition(":")
    return user_id if kind == "tool_status" and found else None
