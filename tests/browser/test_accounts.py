import pytest
from playwright.sync_api import expect
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from tests.support import sign_on
from tests.support.sign_on import enrol
from tests.support.web import open_page, serious_violations

pytestmark = pytest.mark.once
issuer, sign_on_settings = sign_on.issuer, sign_on.sign_on_settings
PASSWORD = "correct horse"


def authorize(page, subject):
    page.get_by_placeholder("sub").fill(subject)
    page.get_by_role("button", name="Authorize", exact=True).click()


def test_single_sign_on_works_from_another_site_and_under_a_prefix(app, site, page_for, issuer):
    app.wsgi_app = DispatcherMiddleware(NotFound(), {"/desk": app.wsgi_app})
    enrol(issuer, "dee", groups=["AI admins"])
    site = site.replace("127.0.0.1", "desk.test")
    page = page_for(None, site)
    page.goto("/desk/admin/people")
    page.get_by_role("link", name="Continue with single sign-on").click()
    page.get_by_role("button", name="Deny").click()
    expect(page.get_by_role("alert")).to_contain_text("cancelled")
    assert serious_violations(page) == []

    page.goto("/desk/admin/people")
    page.get_by_role("link", name="Continue with single sign-on").click()
    authorize(page, "dee")
    expect(page).to_have_url(f"{site}/desk/admin/people")
    expect(page.get_by_role("list", name="People")).to_contain_text("dee@corp.test")


def test_someone_is_invited_connects_their_provider_and_is_disabled(page_for, admin, issuer):
    boss, dee = page_for(admin), page_for(None)
    boss.goto("/")
    boss.get_by_role("link", name="Admin", exact=True).click()
    boss.get_by_role("button", name="Make a link").click()
    dee.goto(boss.get_by_label("Link", exact=True).input_value())
    assert serious_violations(boss) == []
    dee.get_by_label("Name").fill("dee")
    dee.get_by_label("Password").fill(PASSWORD)
    dee.get_by_role("button", name="Create account").click()
    expect(dee.get_by_role("main")).to_contain_text("Who would you like to ask?")

    enrol(issuer, "dee")
    open_page(dee, "/account")
    dee.get_by_label("Your password here").fill(PASSWORD)
    dee.get_by_role("button", name="Connect").click()
    authorize(dee, "dee")
    expect(dee.get_by_role("button", name="Disconnect")).to_be_visible()
    assert serious_violations(dee) == []

    dee.wait_for_selector("body[data-live]", state="attached")
    boss.goto("/admin/people")
    boss.get_by_label("Manage dee").click()
    boss.get_by_role("button", name="Disable").click()
    expect(dee.get_by_role("heading", name="Sign in")).to_be_visible()


def test_an_admin_connects_a_provider_and_its_model_is_on_offer(page_for, admin, mock_server):
    page = page_for(admin)
    page.goto("/admin/providers")
    page.get_by_role("link", name="Groq").click()
    page.get_by_label("Base URL").fill(mock_server.url)
    page.get_by_label("API key").fill("gsk-0123456789")
    page.get_by_role("button", name="Test and save").click()
    page.get_by_label("gpt-4o", exact=True).check()
    assert serious_violations(page) == []
    page.get_by_role("button", name="Save models").click()
    page.get_by_role("link", name="New chat").click()
    expect(page.locator("#model option[value='groq/gpt-4o']")).to_be_attached()
