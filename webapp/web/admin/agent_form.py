"""A manifest as the fields of a form, and back. Keys that have no field are kept as they are."""

import math
from dataclasses import dataclass, field, replace

from werkzeug.datastructures import MultiDict

from webapp.agentlib import manifest
from webapp.agents.lending import Uses
from webapp.agents.publishing import ChangeError
from webapp.storage import User

NUMBERS = {
    "temperature": "Temperature",
    "max_tokens": "Reply limit, tokens",
    "max_steps": "Steps a turn",
    "max_cost_per_turn": "Cost limit a turn, $",
}
_TEXTS = ("name", "title", "description", "model", "instructions")


@dataclass(slots=True)
class AgentForm:
    """As typed, so that a refused form is shown again with nothing lost."""

    texts: dict[str, str] = field(default_factory=dict)
    uses: Uses = field(default_factory=Uses)
    memory: bool = False
    people: list[int] | None = None

    @classmethod
    def of(cls, source: manifest.Manifest, people: list[int] | None) -> AgentForm:
        texts = {name: getattr(source, name) or "" for name in _TEXTS}
        texts |= {name: str(source.config.get(name, "")) for name in NUMBERS}
        texts["starters"] = "\n".join(" ".join(text.split()) for text in source.starters)
        return cls(texts, Uses.of(source), "has_memory" in dict(source.concerns), people)

    @classmethod
    def read(cls, form: MultiDict[str, str]) -> AgentForm:
        texts = {name: form.get(name, "").strip() for name in (*_TEXTS, *NUMBERS, "starters")}
        chosen = (choice.partition(":") for choice in form.getlist("servers") if choice)
        uses = Uses(form.getlist("tools"), {name: how != "free" for how, _, name in chosen})
        people = None
        if form.get("who") != "everyone":  # Whatever else is sent, it opens the agent to nobody.
            ticked = set(form.getlist("people")) if form.get("who") == "chosen" else set()
            people = [user.id for user in User.select() if str(user.id) in ticked]
        return cls(texts, uses, "memory" in form, people)

    def manifest(self, was: manifest.Manifest | None) -> manifest.Manifest:
        texts = self.texts
        if not texts["instructions"]:
            raise ChangeError("Write the instructions first.")
        was = was or manifest.Manifest("-".join(texts["name"].lower().split()), "")
        config = {name: value for name, value in was.config.items() if name not in NUMBERS}
        config |= {name: _number(name, texts[name]) for name in NUMBERS if texts[name]}
        concerns = [{n: options} for n, options in was.concerns if n != "has_memory" or self.memory]
        if self.memory and "has_memory" not in dict(was.concerns):
            concerns.append({"has_memory": {}})
        section = {key: value for key, value in was.activeagent.items() if key != "concerns"}
        edited = replace(
            was,
            title=texts["title"],
            description=texts["description"],
            model=texts["model"] or None,
            instructions=texts["instructions"],
            starters=[line for line in map(str.strip, texts["starters"].splitlines()) if line],
            config=config,
            activeagent=section | ({"concerns": concerns} if concerns else {}),
        )
        return manifest.load(self.uses.written_into(edited).to_dict())


def _number(name: str, typed: str) -> float:
    is_whole = name in ("max_tokens", "max_steps")
    digits = "".join(typed.removeprefix("$").split())
    try:
        number = int(digits.replace(",", "")) if is_whole else float(digits.replace(",", "."))
        # 1,000 could be one dollar or a thousand.
        if math.isfinite(number) and (is_whole or len(digits.partition(",")[2]) < 3):
            return number
    except ValueError, OverflowError:
        pass
    example = "a whole number" if is_whole else "a number such as 0.5"
    raise ChangeError(f"“{NUMBERS[name]}” must be {example}, or empty.")
