"""How often a comparison finds a difference in simulated traffic. It takes a few minutes."""

import numpy as np

from tests.support.traffic import simulate
from webapp.reports.versions.verdict import weigh

IDENTICAL = (
    (12, 12, 1.2, 1000),
    (12, 300, 1.2, 1000),
    (50, 50, 0.5, 1000),
    (200, 200, 1.2, 400),
    (1000, 1000, 1.2, 300),
)


def main() -> None:
    dice = np.random.default_rng(7)

    def compared(a: int, b: int, spread: float, cost: float = 1):
        return weigh(simulate(dice, a, spread=spread), simulate(dice, b, spread=spread, cost=cost))

    for a, b, spread, runs in IDENTICAL:
        wrong = sum(any(f.differs for f in compared(a, b, spread)) for _ in range(runs))
        print(f"Identical, {a} and {b} chats, spread {spread}: {wrong / runs:.1%}")
    for spread in (0.5, 0.8):
        found = sum(compared(200, 200, spread, 1.3)[0].low > 0 for _ in range(200))
        print(f"30% more, 200 and 200 chats, spread {spread}: {found / 200:.0%}")


if __name__ == "__main__":
    main()
