"""Glassdesk's adapter for the `chat_load.py` harness. It sends what the page sends."""

import re
from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

PASSWORD = "bench-password"


class Adapter:
    def __init__(self, browser: Any) -> None:
        self.browser = browser
        self.token = ""

    async def sign_in(self, user: int) -> None:
        """The user must exist: `glassdesk users add user0 user1 ... --password-stdin`."""
        async with self.browser.http.get("/login") as page:
            self.token = re.findall(r'name="csrf-token" content="([^"]+)"', await page.text())[0]
        form = {"username": f"user{user}", "password": PASSWORD, "csrf_token": self.token}
        async with self.browser.http.post("/login", data=form, allow_redirects=False):
            pass
        await self.browser.connect("/socket.io/")

    async def ask(self, text: str) -> AsyncIterator[str]:
        form = {"agent": "assistant", "message": text, "client_id": uuid4().hex}
        headers = {"HX-Request": "true", "X-CSRFToken": self.token}
        async with self.browser.http.post("/chats", data=form, headers=headers):
            pass
        while True:
            match await self.browser.event():
                case "turn_text", {"text": piece}:
                    yield piece
                case "turn_state", {"status": "complete"}:
                    return
                case "turn_state", {"status": "failed" | "cancelled" | "interrupted" as status}:
                    raise RuntimeError(f"the turn ended as {status}")
