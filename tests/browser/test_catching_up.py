"""A page equals the stored chat, whenever it was loaded and however its answers are delayed."""

import json
import random
import re

import pytest
from playwright.sync_api import expect

from tests.support.web import eventually, open_page, settled
from webapp.agentlib import Approval
from webapp.rendering.turns import render_turn
from webapp.reports.transcript import read_turn
from webapp.web.catch_up import checkpoint_now

pytestmark = pytest.mark.once
BLOCKS = [
    *("Plain **bold** 🙂 words", "- a\n- b", "1. one\n\n   more", "```py\nx = 1\n\ny = 2\n```"),
    *("| a | b |\n|-|-|\n| 1 | 2 |", "$$\nx^2\n$$", "<div>", "🙂" * 2000 + " and so on"),
]
CALLS = [("find_order", {"number": "A1"}), ("refund", {"order": "A1"}), ("missing", {})]
# From each stored state, the page's own script takes the later events and a repeat of the last.
REPLAY = """async (history) => {
  const script = document.querySelector('script[src*="chat/page.js"]').src;
  const { list, parse, receive } = await import(new URL("transcript.js", script));
  const frames = [], differences = [];
  window.requestAnimationFrame = (paint) => frames.push(paint);
  const look = (turn) => JSON.stringify([
    turn.dataset.status,
    turn.querySelector(".answer").textContent.replace(/[\\d.]+ m?s\\b|\\s/g, ""),
    Array.from(turn.querySelectorAll(".prose"), (prose) => prose.innerHTML),
  ]);
  const alike = (one, other) => look(one) === look(other);
  const loads = history.map(({ stored }) => parse(stored)[0]);
  let compared = 0;
  loads.forEach((loaded, start) => {
    const turn = loaded.cloneNode(true);
    list.replaceChildren(turn);
    history.slice(start).forEach(({ name, event }, step) => {
      receive(name, event);
      if ((start + step) % 3 === 0) return; // Several events may share a frame.
      frames.splice(0).forEach((paint) => paint());
      const fresh = loads[start + step];
      if (Number(turn.dataset.seq) < event.seq) differences.push(["behind", start, step]);
      else if (fresh.dataset.seq === turn.dataset.seq && ++compared && !alike(turn, fresh))
        differences.push([look(turn), look(fresh)]);
    });
    if (!alike(turn, loads.at(-1))) differences.push([look(turn), look(loads.at(-1))]);
  });
  return { compared, differences };
}"""


def ask_for_tools(mock_server, rng):
    calls = [
        {"index": n, "id": f"c{n}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(rng.sample(CALLS, rng.randint(1, 3)))
    ]
    deltas = [{"reasoning_content": "Hm."}, {"content": rng.choice(BLOCKS)}]
    choices = [{"delta": delta} for delta in rng.sample(deltas, rng.randint(0, 2))]
    choices.append({"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"})
    mock_server.respond(*(f"data: {json.dumps({'choices': [c]})}\n\n".encode() for c in choices))


def test_any_stored_state_and_the_later_events_equal_a_fresh_load(
    app, page, client, mock_server, monkeypatch
):
    runtime, history, seen = app.extensions["runtime"], [], set()
    chat = client.start_chat("say First.")
    open_page(page, f"/chats/{chat}")

    def record(_user, name, event):
        if "seq" in event:
            checkpoint_now([event["turn_id"]])
            stored = render_turn(read_turn(event["turn_id"]), "")
            history.append({"name": name, "event": event, "stored": stored})
            if len(history) == stop_at:
                runtime.workers.stop(chat)

    monkeypatch.setattr(runtime.announcer, "send", record)
    page.route("**/turns", lambda route: route.abort())  # The events alone have to be enough.
    for seed in range(8):
        rng = random.Random(seed)
        history.clear()
        stop_at = rng.randint(3, 8) if seed % 4 == 3 else None
        if seed % 3:
            ask_for_tools(mock_server, rng)
        text = "\n\n".join(rng.sample(BLOCKS, 3)).replace("\n", r"\n")
        ending = "\ncut" if seed == 6 else ""
        run = client.send(chat, f"rate 80\nthink Let me see.\nsay {text}{ending}")
        if run.status == "waiting":
            eventually(lambda: history[-1]["event"].get("status") == "waiting")
            url = f"/chats/{chat}/turns/{run.id}/approvals/{Approval.select().last().id}"
            client.submit(url, decision=rng.choice(["allow", "deny"]))
        status = eventually(lambda: (last := settled(chat)).finished and last.status)
        eventually(lambda: history[-1]["event"].get("status") == status)  # noqa: B023
        mock_server.queued.clear()

        result = page.evaluate(REPLAY, history)
        assert result["compared"] and result["differences"][:1] == [], seed
        seen |= {each["event"].get("status", each["name"]) for each in history}
    assert seen >= {"turn_text", "tool_status", "waiting", "cancelled", "failed", "complete"}


def test_a_late_answer_does_not_remove_a_newer_turn(page, client):
    chat, held = client.start_chat("say First."), []
    open_page(page, f"/chats/{chat}")

    def hold_the_answer(route):
        if route.request.method == "GET":
            return route.continue_()
        return held.append((route, route.fetch()))

    page.route("**/turns", hold_the_answer)
    page.fill("#message", "say Mine.")
    page.keyboard.press("Enter")
    expect(page.locator(".prose")).to_have_text(["First.", "Mine."])
    client.send(chat, "say From another tab.")
    expect(page.locator('.turn[data-status="complete"]')).to_have_count(3)
    newest = page.locator(".turn").last.element_handle()
    held[0][0].fulfill(response=held[0][1])
    expect(page.locator("#message")).to_have_value("")
    assert newest.evaluate("turn => turn.isConnected")


def test_a_quiet_turn_is_fetched_again_only_if_the_page_is_behind(page, client, mock_server):
    def lose_the_ending(socket):
        server = socket.connect_to_server()
        server.on_message(lambda packet: '"status":"complete"' in packet or socket.send(packet))

    def stay_quiet():
        with page.expect_response("**/progress"):
            page.clock.fast_forward(4000)

    page.route_web_socket(re.compile("socket.io"), lose_the_ending)
    page.clock.install()
    chat, fetches = client.start_chat("say So far\nhold end", wait=False), []
    eventually(
        lambda: "So far</p>" in client.get(f"/chats/{chat}").text.partition('class="answer')[2]
    )
    with page.expect_response("**/turns"):
        open_page(page, f"/chats/{chat}")
    page.wait_for_load_state("networkidle")
    page.on("request", lambda request: request.url.endswith("/turns") and fetches.append(request))
    stay_quiet()
    stay_quiet()
    assert fetches == []

    mock_server.release("end")
    settled(chat)
    page.clock.fast_forward(4000)
    expect(page.locator(".turn")).to_have_attribute("data-status", "complete")


def test_a_reply_whose_every_event_came_too_late_is_still_read_out_and_read(page, client):
    page.route_web_socket(re.compile("socket.io"), lambda socket: socket.close())
    chat = client.start_chat("say First.")
    page.goto(f"/chats/{chat}")
    page.route("**/turns", lambda route: settled(chat) and route.continue_())
    with page.expect_response("**/read"):
        client.send(chat, "say Quick.")
    expect(page.locator("#announcer")).to_contain_text("Reply complete. Quick.")
