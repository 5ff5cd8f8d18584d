"""Every route, asked by everyone who should not get in. A new route needs a line in RULES."""

import re

import pytest
from sqlalchemy import select

from tests.support.files import image, upload
from tests.support.web import eventually, settled
from webapp.storage import (
    AgentRun,
    Approval,
    Base,
    EvalCase,
    EvalResult,
    EvalRun,
    EvalSet,
    LedgerEntry,
    MemoryEntry,
    Replay,
    SignIn,
)
from webapp.storage.api_keys import ApiKey, create_key
from webapp.storage.shares import ChatShare

RULES = {
    "anyone": """
        api.document assets.serve auth.login responses.healthz sign_on.callback sign_on.start
    """,
    # Whoever has the secret in the link or, for metrics, in the header.
    "secret": "auth.join auth.reset auth.setup metrics.metrics shares.show",
    # Anyone who is signed in. They see and change only what is theirs.
    "member": """
        account.change_password account.connect_sign_on account.disconnect_sign_on
        account.end_other_sign_ins account.index auth.logout chats.index chats.new
        dashboard.agent dashboard.agents dashboard.calls dashboard.choose_versions
        dashboard.compare_versions dashboard.contexts dashboard.costs dashboard.costs_csv
        dashboard.generations dashboard.overview dashboard.running dashboard.tools
        dashboard.traces dashboard_sets.create dashboard_sets.index dashboard_sets.upload
        data.archive data.bring_in data.dismiss_report data.index keys.create keys.index
        memory.create memory.index models.status search.index turns.create_chat
    """,
    # The owner of what the path names. To any other member, it does not exist.
    "owner": """
        account.end_sign_in attachments.original attachments.show_page attachments.thumbnail
        branches.edit branches.fork branches.regenerate branches.retry branches.switch
        catch_up.later catch_up.progress
        chats.delete chats.mark_read chats.meter chats.show chats.update
        dashboard.context dashboard.generation dashboard.trace
        dashboard_cases.by_hand dashboard_cases.delete dashboard_cases.edit
        dashboard_cases.from_turn dashboard_replays.create dashboard_replays.delete
        dashboard_replays.new dashboard_replays.show dashboard_replays.stop
        dashboard_sets.delete dashboard_sets.export dashboard_sets.rename dashboard_sets.result
        dashboard_sets.run dashboard_sets.show dashboard_sets.stop
        data.export keys.revoke memory.delete memory.update shares.create shares.index
        shares.revoke turns.create turns.decide_approval turns.index turns.rate turns.stop
    """,
    "admin": """
        admin_agents.delete admin_agents.edit admin_agents.export admin_agents.import_draft
        admin_agents.import_new admin_agents.index admin_agents.new admin_agents.restore
        admin_agents.save admin_agents.unpublish admin_agents.version
        admin_budgets.delete admin_budgets.index admin_budgets.options admin_budgets.save
        admin_prices.delete admin_prices.fill admin_prices.index admin_prices.save
        admin_retention.index admin_retention.save audit_log.index
        people.confirm_delete people.delete people.disable people.enable people.home people.index
        people.invite people.reset people.revoke people.set_role
        providers.choose_default providers.choose_models providers.index providers.remove
        providers.save providers.show providers.test
    """,
    # As for a member and an owner, with an API key in place of the cookie.
    "key": """
        api.complete api.contexts api.costs api.elsewhere api.generations api.model api.models
        api.traces
    """,
    "owner's key": "api.context api.generation api.trace",
}
RULE_OF = {endpoint: rule for rule, endpoints in RULES.items() for endpoint in endpoints.split()}
PRIVATE = "zebra"  # In everything that alice writes.
NOT_IDS = {"ending": "json", "number": 1, "page": 1, "slug": "shop", "name": "openai"}
NOT_IDS |= {"token": "wrong", "version": "1", "rest": "nothing", "agent_id": 1, "link_id": 1}
NOT_IDS |= {"first": "a", "second": "b"}
MISSING = 987654
# Enough for most forms, so that only the rule stands between a request and its effect.
FORM = dict.fromkeys(("message", "content", "name", "title", "question", "comment"), "Changed")
FORM |= {"decision": "allow", "rating": "up"}


class Person:
    """Someone with one of everything that a path can name."""

    def __init__(self, user, client_for, word):
        self.client = client = client_for(user)
        self.token, self.key = client.token(), create_key(user, word)
        files = upload(a_png=image(), b_txt=word.encode())
        chat = client.start_chat(f'call find_order {{"number": "{word}"}}\nsay {word}', files=files)
        turn = settled(chat)
        client.submit(f"/chats/{chat}/shares")
        client.submit("/memory", content=word)
        client.submit(f"/turns/{turn.id}/case", set_name=word, kind="contains", value=word)
        client.submit(f"/sets/{EvalSet.select().last().id}/run")
        client.submit(f"/turns/{turn.id}/replay")
        asking = client.send(chat, f'call refund {{"order": "{word}"}}')
        eventually(lambda: EvalRun.select().last().finished_at)
        eventually(
            lambda: AgentRun.select().where(finished_at=None).count() == self.newest(Approval)
        )
        client_for(user)  # A second sign-in, which the first can end.
        spent = LedgerEntry.select().where(run_id=turn.id).first()
        self.ids = {
            "user_id": user.id,
            "chat_id": chat,
            "context_id": chat,
            "turn_id": turn.id,
            "message_id": turn.leaf_id,
            "trace_id": turn.trace_id,
            "ledger_id": spent.id,
            "generation_id": spent.id,
            "run_id": Replay.select().last().run_id,
            "approval_id": self.newest(Approval),
            "case_id": self.newest(EvalCase),
            "key_id": self.newest(ApiKey),
            "note_id": self.newest(MemoryEntry),
            "result_id": self.newest(EvalResult),
            "set_id": self.newest(EvalSet),
            "share_id": self.newest(ChatShare),
            "sign_in_id": self.newest(SignIn),
        }
        self.special = {
            "attachments.show_page": {"number": 2},
            "dashboard_sets.stop": {"run_id": self.newest(EvalRun)},
            "turns.decide_approval": {"turn_id": asking.id},
        }

    @staticmethod
    def newest(model):
        return model.select().last().id

    def values(self, route):
        known = NOT_IDS | self.ids | self.special.get(route.endpoint, {})
        return {name: known[name] for name in re.findall(r"(\w+)>", route.rule)}


def ask(client, token, key, method, route, values, query=""):
    path = re.sub(r"<[^>]*?(\w+)>", lambda found: str(values[found[1]]), route.rule)
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    form = {"csrf_token": token, **FORM} if method != "GET" else None
    return client.open(path + query, method=method, data=form, headers=headers, buffered=True)


def plain(reply):
    """An answer without what differs between any two: tokens, and ids repeated from the path."""
    return reply.status_code, re.sub(r"csrf[^>]*>|\b[0-9a-f]{32}\b|\d+", "", reply.text)


def walk(app, *rules):
    """Routes that delete come last, and the deepest of them first."""
    routes = [route for route in app.url_map.iter_rules() if RULE_OF.get(route.endpoint) in rules]
    routes.sort(key=lambda r: (r.rule.endswith(("delete", "logout")), -r.rule.count("/")))
    routes.sort(key=lambda r: r.endpoint == "chats.delete")  # Its replays go with it.
    return [(m, route) for route in routes for m in sorted(route.methods - {"HEAD", "OPTIONS"})]


@pytest.fixture
def everything(database):
    def read():
        with database.snapshot() as connection:
            return {
                name: sorted(map(repr, connection.execute(select(table))))
                for name, table in Base.metadata.tables.items()
                if table.info.get("built_in") and name != "api_keys"  # Use is noted there.
            } | {"api_keys": list(map(repr, connection.execute(select(ApiKey.id, ApiKey.name))))}

    return read


def test_every_route_has_exactly_one_rule(app):
    assert sorted(" ".join(RULES.values()).split()) == sorted(app.view_functions)


def test_every_route_keeps_to_its_rule(app, client_for, admin, alice, bob, everything):
    owner, stranger = Person(alice, client_for, PRIVATE), Person(bob, client_for, "plain")
    visitor = client_for(None)
    visitor_token, before, wrong = visitor.token(), everything(), []

    def check(holds, who, method, route, reply):
        if not holds:
            wrong.append(f"{method} {route.rule} gave {who} {reply.status_code}")

    def as_person(person, method, route, values, query=""):
        key = person.key if "key" in RULE_OF[route.endpoint] else None
        return ask(person.client, person.token, key, method, route, values, query)

    for method, route in walk(app, *RULES):
        rule = RULE_OF[route.endpoint]
        reply = ask(visitor, visitor_token, None, method, route, owner.values(route))
        if rule == "anyone":
            holds = reply.status_code < 500 and PRIVATE not in reply.text
        elif rule == "secret":
            holds = reply.status_code == 404
        elif "key" in rule:  # A cookie is no key.
            signed_in = ask(owner.client, owner.token, None, method, route, owner.values(route))
            holds = reply.status_code == signed_in.status_code == 401
        else:
            holds = reply.status_code == 302 and reply.location.startswith("/login")
        check(holds, "a visitor", method, route, reply)

    for method, route in walk(app, "admin"):
        reply = as_person(stranger, method, route, owner.values(route))
        check(reply.status_code == 403, "a member", method, route, reply)

    for method, route in walk(app, "owner", "owner's key"):
        theirs = owner.values(route)
        ids = [name for name in theirs if name not in NOT_IDS]
        for start in range(len(ids)):  # Also their message, say, under the stranger's own chat.
            own = stranger.values(route)
            reply = as_person(stranger, method, route, own | {n: theirs[n] for n in ids[start:]})
            missing = as_person(stranger, method, route, own | dict.fromkeys(ids[start:], MISSING))
            holds = reply.status_code == 404 and plain(reply) == plain(missing)
            check(holds, f"a stranger, for {ids[start:]},", method, route, reply)

    assert everything() == before, wrong

    def owners_rows():
        return [row for rows in everything().values() for row in rows if PRIVATE in row]

    kept = owners_rows()
    for method, route in walk(app, "key", "member"):
        for query in ("", f"?user={alice.id}", "?user=alice")[: 3 if method == "GET" else 1]:
            reply = as_person(stranger, method, route, owner.values(route), query)
            holds = reply.status_code < 500 and PRIVATE.encode() not in reply.data
            signed_out = reply.status_code == 401 or "/login?" in (reply.location or "")
            check(holds and not signed_out, "a member", method, route, reply)
    assert owners_rows() == kept

    # The refusals above mean something only if the same paths work for their owner.
    for method, route in walk(app, "owner's key") + walk(app, "owner"):
        reply = as_person(owner, method, route, owner.values(route))
        holds = reply.status_code in ((200,) if method == "GET" else (200, 204, 303, 409, 422))
        check(holds, "its owner", method, route, reply)
    assert not wrong, "\n".join(wrong)
