"""Every figure is checked against sums made here, by each row's date on the viewer's calendar."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.ledger import document, table, write_turn
from webapp.reports.packed.packing import pack
from webapp.storage import AgentContext, LedgerEntry

# Each zone with a moment at which its clocks changed, if they do.
CHANGES = {
    "America/New_York": datetime(2025, 3, 9, 7, tzinfo=UTC),
    "Europe/London": datetime(2025, 10, 26, 1, tzinfo=UTC),
    "America/Santiago": datetime(2025, 9, 7, 4, tzinfo=UTC),  # A day with no midnight.
    "America/Havana": datetime(2025, 11, 2, 5, tzinfo=UTC),  # A day with two.
    "Australia/Lord_Howe": datetime(2025, 4, 5, 15, tzinfo=UTC),  # By half an hour.
    "Pacific/Apia": datetime(2011, 12, 30, 10, tzinfo=UTC),  # A day that never was.
    "Asia/Kathmandu": datetime(2025, 3, 1, 18, 15, tzinfo=UTC),
}
PEOPLE = st.sampled_from(["alice", "bob", "(none)"])
AGENTS = st.sampled_from(["shop", "desk"])
MODELS = st.sampled_from(["openai/a", "azure/a", *(f"openrouter/lab/m{n}" for n in range(7))])
STATUSES = st.sampled_from(["complete", "failed", "cancelled"])
WORDS = st.sampled_from(["lamp", "chair"])
OFFSETS = st.builds(
    lambda quarters, nudge: timedelta(minutes=15 * quarters, microseconds=nudge),
    st.integers(-8, 8) | st.integers(-200, 200) | st.integers(-20_000, 20_000),
    st.sampled_from([-1, 0, 1]),
)
ROWS = st.fixed_dictionaries(
    {
        "offset": OFFSETS,
        "user": PEOPLE,
        "agent": AGENTS,
        "model": MODELS,
        "status": STATUSES,
        "q": WORDS,
        "tool": st.sampled_from([None, "research"]),
        "cost": st.none() | st.integers(0, 10**13),
        "source": st.sampled_from(["computed", "reported", "estimated"]),
        "tokens": st.integers(0, 10**6),
    }
)
CHOICES = {"user": PEOPLE, "agent": AGENTS, "model": MODELS, "status": STATUSES, "q": WORDS}
FILTERS = st.lists(
    st.one_of(st.tuples(st.just(name), values) for name, values in CHOICES.items()),
    max_size=2,
).map(dict)
DAYS = st.none() | st.integers(0, 1) | st.integers(0, 200)


def nano(rows):
    return sum(Decimal(row["cost_usd"] or 0) for row in rows) * 10**9


def chart_values(page):
    """For each bar, the figure of each series and then of their total."""
    rows = page.xpath("//*[@id='table-spend']//tbody/tr")
    return [[int(v) for cell in row[1:] for v in cell.xpath(".//@value") or [0]] for row in rows]


@settings(max_examples=40, phases=[Phase.generate])
@given(
    st.sampled_from(sorted(CHANGES)),
    st.lists(ROWS, min_size=12, max_size=24),
    FILTERS,
    st.tuples(DAYS, DAYS),
    st.sampled_from(["model", "agent", "user", "tool"]),
    st.sampled_from(["root", "root", "alice"]),
    st.sampled_from([5, 7, 100]),
)
def test_every_breakdown_chart_and_export_sums_to_the_ledger(
    client_for, database, admin, alice, bob, zone, rows, filters, days, by, viewer, block
):
    people = {"alice": alice, "bob": bob, "root": admin, "(none)": None}
    rows = [row | {"at": CHANGES[zone] + row["offset"]} for row in rows]

    def fill(connection):
        for model in (LedgerEntry, AgentContext):
            connection.execute(model.__table__.delete())
        for row in rows:
            same = {name: row[name] for name in ("at", "cost", "agent", "model", "status", "tool")}
            source = "unknown" if row["cost"] is None else row["source"]
            more = {"said": row["q"], "cost_source": source, "input_tokens": row["tokens"]}
            row["id"] = write_turn(connection, people[row["user"]], **same, **more)[1]

    def day_of(moment):
        return moment.astimezone(ZoneInfo(zone)).date()

    database.write(fill)
    list(pack(block))
    client, query = client_for(people[viewer]), filters | {"tz": zone}
    wanted = [row for row in rows if viewer in ("root", row["user"])]
    wanted = [row for row in wanted if filters.items() <= row.items()]
    if days[0] is not None:
        query["from"] = first = day_of(CHANGES[zone]) - timedelta(days[0])
        wanted = [row for row in wanted if day_of(row["at"]) >= first]
    if days[1] is not None:
        query["to"] = last = day_of(CHANGES[zone]) + timedelta(days[1])
        wanted = [row for row in wanted if day_of(row["at"]) <= last]
    query, total = urlencode(query), sum(row["cost"] or 0 for row in wanted)

    exported = table(client.get(f"/generations.csv?{query}"))
    assert {int(r["id"]): nano([r]) if r["cost_usd"] else None for r in exported} == {
        row["id"]: row["cost"] for row in wanted
    }
    for listed in ("traces", "contexts", "agents"):
        assert nano(table(client.get(f"/{listed}.csv?{query}"))) == total
    assert nano(table(client.get(f"/tools.csv?{query}"))) == sum(
        row["cost"] or 0 for row in wanted if row["tool"]
    )

    parts, expected = table(client.get(f"/costs.csv?{query}&by={by}")), Counter()
    for row in wanted:
        expected[row[by] or "(none)"] += row["cost"] or 0
    assert {part[by]: nano([part]) for part in parts} == dict(expected)
    assert sum(int(part["input_tokens"]) for part in parts) == sum(r["tokens"] for r in wanted)

    bars = table(client.get(f"/costs.csv?{query}"))
    inside = [
        [r for r in wanted if start <= r["at"].timestamp() < end]
        for start, end in (
            [datetime.fromisoformat(bar[edge]).timestamp() for edge in ("start", "end")]
            for bar in bars
        )
    ]
    assert sum(map(len, inside)) == len(wanted)
    assert [nano([bar]) for bar in bars] == [sum(r["cost"] or 0 for r in some) for some in inside]
    for figures in (parts, bars):
        assert sum(int(f["unpriced_count"]) for f in figures) == sum(
            row["cost"] is None for row in wanted
        )
        assert sum(Decimal(f["estimated_usd"]) for f in figures) * 10**9 == sum(
            row["cost"] or 0 for row in wanted if row["source"] == "estimated"
        )
    if not wanted:
        return

    page = document(client.get(f"/costs?{query}&by={by}&table=spend"))
    for section in page.xpath("//section[starts-with(@id, 'by-')]"):
        assert sum(map(int, section.xpath(".//@data-nano"))) == total
    drawn = chart_values(page)
    assert [values[-1] for values in drawn] == [nano([bar]) for bar in bars]
    assert all(sum(values[:-1] or values) == values[-1] for values in drawn)
    overview = chart_values(document(client.get(f"/overview?range=all&table=spend&{query}")))
    assert overview == [values[-1:] for values in drawn]

    links = page.xpath("//*[@class='plot']//a/@href")
    labels = page.xpath("//*[@id='table-spend']//tbody/tr/th/text()")
    for link, label, some in [bar for bar in zip(links, labels, inside, strict=True) if bar[2]][:4]:
        behind = table(client.get(link.replace("?", ".csv?")))
        assert {int(row["id"]) for row in behind} == {row["id"] for row in some}
        if page.xpath("//h2[.='Spend by day']"):
            day = datetime.strptime(f"{label} +0000", "%a %d %b %Y %z").date()
            assert {day_of(row["at"]) for row in some} == {day}
