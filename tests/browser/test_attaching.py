import json

import pytest
from playwright.sync_api import expect

from tests.support.files import image, pdf, upload
from tests.support.web import open_page, serious_violations, settled

pytestmark = pytest.mark.once
DROP = """(name) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File(["Dropped words"], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
COPY_IMAGE = """async (bytes) => {
  const png = new Blob([new Uint8Array(bytes)], { type: "image/png" });
  await navigator.clipboard.write([new ClipboardItem({ "image/png": png })]);
}"""


def chosen(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def test_files_come_by_button_drop_and_paste_and_outlast_a_refusal(page_for, alice, mock_server):
    page = page_for(alice, permissions=["clipboard-read", "clipboard-write"])
    open_page(page, "/")
    chips = page.locator("#chosen-files .file")
    with page.expect_file_chooser() as chooser:
        page.get_by_title("Attach files").click()
    chooser.value.set_files([chosen("scan.pdf", pdf("")), chosen("empty.txt", b"")])
    expect(page.locator("#send-error")).to_have_text("empty.txt was not attached: it is empty.")
    page.evaluate(DROP, "dropped.txt")
    page.evaluate(COPY_IMAGE, list(image()))
    page.press("#message", "Control+v")
    expect(chips.locator("img")).to_have_count(1)
    page.fill("#message", "My draft")
    page.keyboard.press("Enter")

    expect(page.locator("#send-error")).to_contain_text("scan.pdf has no text")
    expect(page.locator(".file.refused")).to_contain_text("scan.pdf")
    expect(page.locator("#message")).to_have_value("My draft")
    expect(chips).to_have_count(3)
    assert mock_server.requests == []
    assert serious_violations(page) == []

    page.get_by_label("Remove scan.pdf").click()
    page.keyboard.press("Enter")
    expect(page.locator(".turn")).to_have_attribute("data-status", "complete")
    expect(page.locator(".turn .file")).to_contain_text(["dropped.txt", "image.png"])
    expect(page.locator(".turn .file img")).to_have_js_property("naturalWidth", 60)
    expect(chips).to_have_count(0)
    assert all(part in json.dumps(mock_server.requests) for part in ("Dropped", "data:image/png"))
    assert serious_violations(page) == []


def test_taking_back_a_queued_message_returns_its_files(page, client, mock_server):
    chat = client.start_chat("hold first", wait=False)
    client.submit(f"/chats/{chat}/turns", files=upload(a_txt=b"Queued words"))
    open_page(page, f"/chats/{chat}")
    page.get_by_role("button", name="Take back").click()
    expect(page.locator("#chosen-files")).to_contain_text("a.txt")
    mock_server.release("first")
    page.keyboard.press("Enter")

    expect(page.locator(".turn[data-status=complete]")).to_have_count(2)
    expect(page.locator("#chosen-files .file")).to_have_count(0)
    assert "Queued words" in json.dumps(mock_server.requests[-1])


def test_attaching_needs_no_scripts(page_for, alice, mock_server):
    page = page_for(alice, java_script_enabled=False)
    page.goto("/")
    page.set_input_files("#files", chosen("a.txt", b"Plain words"))
    page.click("#send")
    expect(page.locator(".turn .file")).to_contain_text("a.txt")
    page.fill("#message", "No file this time")
    page.click("#send")
    expect(page.locator(".turn")).to_have_count(2)
    settled(1)
    assert "Plain words" in json.dumps(mock_server.requests[-1])
