import pytest
from playwright.sync_api import expect

from tests.support.web import open_page, serious_violations

pytestmark = pytest.mark.once


def test_a_key_is_made_copied_used_and_revoked(page_for, alice):
    page = page_for(alice, permissions=["clipboard-read", "clipboard-write"])
    open_page(page, "/")
    page.get_by_label("Account menu").click()
    page.get_by_role("link", name="API keys").click()
    page.get_by_label("Name of the new key").fill("Laptop")
    page.get_by_role("button", name="Create key").click()
    page.wait_for_selector("#new-key")
    page.wait_for_selector("body[data-live]", state="attached")
    page.get_by_role("button", name="Copy: Your new key").click()
    headers = {"Authorization": f"Bearer {page.evaluate('navigator.clipboard.readText()')}"}

    assert page.request.get("/v1/models", headers=headers).status == 200
    assert serious_violations(page) == []

    page.get_by_role("button", name="Revoke Laptop").click()
    expect(page.get_by_text("You have no keys")).to_be_visible()
    assert page.request.get("/v1/models", headers=headers).status == 401
