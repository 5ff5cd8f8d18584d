"""Who a command acts as, and on whom."""

from webapp.storage.users import AccountError, User

ACTOR = "Command line"


def user_named(name: str) -> User:
    if (user := User.named(name)) is None:
        raise AccountError(f"There is no user named {name}. See `glassdesk users list`.")
    return user
