"""One measurement beside its peers', and whether it meets its goal."""

from dataclasses import dataclass, field
from fractions import Fraction

HEADER = "| Work | Glassdesk | Peers | Ratio to the best | Goal | Met |\n|---|--:|---|--:|---|---|"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 or value == int(value) else f"{value:.3g}"


@dataclass
class Row:
    """`goal` is the most that ours may be of the best peer's figure, or after `≥` the least."""

    work: str
    ours: float | str
    peers: dict[str, float] = field(default_factory=dict)
    goal: str = ""
    met: bool | None = None  # For a row that is no ratio.

    def __str__(self) -> str:
        ours = self.ours if isinstance(self.ours, str) else figure(self.ours)
        peers = ", ".join(f"{name} {figure(value)}" for name, value in self.peers.items())
        ratio, goal, met = "", self.goal, self.met
        if self.peers and not isinstance(self.ours, str):
            limit = Fraction(self.goal.removeprefix("≥"))
            more_is_better = self.goal.startswith("≥")
            found = self.ours / (max if more_is_better else min)(self.peers.values())
            ratio, met = f"{found:.2g}", found >= limit if more_is_better else found <= limit
            goal = f"{'≥' if more_is_better else '≤'} {limit}"
        verdict = "" if met is None else "yes" if met else "**no**"
        return f"| {self.work} | {ours} | {peers} | {ratio} | {goal} | {verdict} |"
