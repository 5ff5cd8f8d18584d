"""What sample people ask and sample agents answer. Each `{name}` is filled from `FILLERS`."""

import random

FILLERS = {
    "product": (
        *("desk lamp", "standing desk", "monitor arm", "keyboard", "office chair", "webcam"),
        *("headset", "docking station", "whiteboard", "filing cabinet", "projector", "router"),
    ),
    "city": (
        *("Lisbon", "Nairobi", "Osaka", "Kathmandu", "Toronto", "Zürich", "São Paulo", "Oslo"),
        *("Seoul", "Dublin", "Auckland", "Kraków", "Lagos", "Denver", "Chennai", "Valparaíso"),
    ),
    "topic": (
        *("heat pumps", "database indexes", "container shipping", "invoice factoring"),
        *("battery recycling", "accessibility audits", "password managers", "carbon accounting"),
        *("time zones", "warehouse robots", "customs duties", "load testing", "remote onboarding"),
    ),
    "metric": ("revenue", "churn", "refunds", "signups", "margin", "backlog", "conversion"),
    "period": ("last week", "last month", "the first quarter", "the holidays", "this year"),
    "day": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday"),
}
GENERAL = (
    (
        "Explain {topic} to a new colleague in three sentences.",
        "**{topic}** comes down to a trade between cost now and cost later. Start small, measure "
        "{metric}, and review it each {day}. The team in {city} began that way.",
    ),
    (
        "Draft a short email moving the {city} meeting about {topic} to {day}.",
        "Subject: New date for {topic}\n\nHello all,\n\nThe {city} meeting moves to **{day}**. "
        "The agenda is the same, and room {n} is booked.",
    ),
    (
        "Write a Python function that totals {metric} by city.",
        "```python\ndef by_city(rows):\n    totals = Counter()\n    for row in rows:\n"
        "        totals[row.city] += row.{metric}\n    return totals\n```\n\nIt makes one pass.",
    ),
    (
        "What is {n}% of the budget for each {product}, and is that enough for {period}?",
        "It comes to ${n}.50 for each {product}. That covers {period} if {metric} stays level.",
    ),
    (
        "Übersetze bitte: the {product} arrives in {city} on {day}.",
        "Die Lieferung ({product}) kommt am {day} in {city} an. 配達は予定どおりです。",
    ),
)
SUPPORT = (
    (
        "Where is order {order}? It was a {product} going to {city}.",
        "Order {order} left the warehouse on {day}, and should reach {city} within {n} hours.",
    ),
    (
        "The {product} in order {order} arrived damaged. Can I get a refund?",
        "I am sorry about the {product}. Order {order} is within the return window:\n\n"
        "1. Keep the packaging.\n2. A courier calls in {city} on {day}.",
    ),
    (
        "Does the warranty on my {product} apply in {city}?",
        "Yes. The {product} has a two-year warranty, and the {city} service desk opens on {day}.",
    ),
)
ANALYSIS = (
    (
        "How did {metric} in {city} change over {period}?",
        "It rose by {n}%.\n\n| City | Measure | Change |\n|---|---|--:|\n"
        "| {city} | {metric} | +{n}% |\n| Elsewhere | {metric} | +2% |",
    ),
    (
        "Which product drove {metric} during {period}?",
        "The **{product}** accounts for {n}% of {metric} during {period}, most of it on {day}s.",
    ),
)
RESEARCH = (
    (
        "Find recent sources on {topic} and summarise them.",
        "Three points recur in the sources on {topic}:\n\n- Costs fell by about {n}%.\n"
        "- {city} adopted it first.\n- Evidence on {metric} is still thin.",
    ),
    (
        "What are the rules on {topic} in {city}?",
        "{city} has regulated {topic} since {period}. Section {n} matters most. See "
        "[the summary](https://example.com/sample/{order}).",
    ),
)
PRAISE = ("Exactly what I needed.", "Clear and quick.", None, None, None)
COMPLAINTS = ("The figure is wrong.", "Too long.", "It ignored my question.", None, None)


def fillers(dice: random.Random) -> dict[str, str]:
    chosen = {name: dice.choice(options) for name, options in FILLERS.items()}
    return chosen | {"n": str(dice.randrange(3, 90)), "order": f"A{dice.randrange(10**5, 10**6)}"}
