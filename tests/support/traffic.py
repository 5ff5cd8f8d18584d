"""Simulated traffic of one version: skewed, and with turns that resemble others in their chat."""

import numpy as np

from webapp.reports.versions.resampling import Chats


def simulate(dice, chats, *, cost=1.0, spread=0.5, errors=0.05, liked=0.7):
    """`spread` is the standard deviation of the logarithm of cost, between chats and within one."""
    chat = np.repeat(np.arange(chats), dice.geometric(1 / 3, chats))
    turns, ones = len(chat), np.ones(len(chat))

    def skewed():
        return dice.lognormal(0, spread, chats)[chat] * dice.lognormal(0, spread, turns)

    def chance(mean):
        return dice.beta(2 * mean, 2 * (1 - mean), chats)[chat]

    def summed(values, counts=ones):
        totals, sizes = np.bincount(chat, values), np.bincount(chat, counts)
        return Chats(totals[sizes > 0], sizes[sizes > 0])

    calls, rated = dice.poisson(dice.gamma(1, 0.8, chats)[chat]), dice.random(turns) < 0.3
    return {
        "cost": summed(cost * 1e6 * skewed() * (1 + 0.2 * calls)),
        "time": summed(np.log(2000 * skewed() * (1 + calls))),
        "steps": summed(1 + calls),
        "tool_failures": summed(dice.binomial(calls, chance(0.1)), calls),
        "errors": summed(dice.random(turns) < chance(errors)),
        "ratings": summed(rated * (dice.random(turns) < chance(liked)), rated),
    }
