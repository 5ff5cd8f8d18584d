"""What admins have set up in the browser, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Credentials:
    """A key goes only to the base URL that it came with. The URL may hold secrets too."""

    api_key: str | None = field(default=None, repr=False)
    base_url: str | None = field(default=None, repr=False)  # `None` is the preset's.
    readable: bool = True  # False when they were encrypted under another secret key.


@dataclass(frozen=True, slots=True)
class Choices:
    credentials: Mapping[str, Credentials] = field(default_factory=dict)  # By provider.
    models: tuple[str, ...] = ()  # Each as `provider/model`.
    default: str | None = None
