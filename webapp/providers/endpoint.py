"""Where a provider is, with every secret kept apart from the URL, which gets logged."""

import base64
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

_PASTED_ENDING = re.compile(r"(/chat/completions|/responses)?/*$")
_SHORTEST_SECRET = 8  # A shorter one is a placeholder, and may be an ordinary word.


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    authorization: str = field(repr=False)
    query: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, base_url: str, api_key: str | None, default_path: str = "") -> Endpoint:
        """Raises `ValueError`, whose message may quote the URL."""
        url = urlsplit(base_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("not an HTTP URL")
        if re.search(r"\s", base_url) or "@" in url.path + url.query + url.fragment:
            raise ValueError("a password's punctuation has broken the URL")
        path = _PASTED_ENDING.sub("", url.path, count=1) or default_path
        token = api_key or "none"
        authorization = f"Bearer {token}"
        user, password = unquote(url.username or ""), unquote(url.password or "")
        if user or password:
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            authorization = f"Basic {token}"
        in_query = [value for name, value in parse_qsl(url.query) if name != "api-version"]
        secrets = (api_key or "", token, password or user, *in_query)
        return cls(
            f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}",
            authorization,
            url.query,
            tuple(secret for secret in secrets if len(secret) >= _SHORTEST_SECRET),
        )

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    def without_secrets(self, text: str) -> str:
        for secret in self.secrets:
            # An excerpt may end part of the way through one.
            text = re.sub(
                re.escape(secret[:12]) + r"[\w-]*", "[key]", text.replace(secret, "[key]")
            )
        return text
