"""Two versions of an agent, side by side on their real traffic."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from webapp.reports.dashboard.scope import Scope
from webapp.reports.versions.history import Version
from webapp.reports.versions.verdict import Finding, verdict, weigh

if TYPE_CHECKING:
    from webapp.reports.versions.traffic import Traffic


@dataclass(frozen=True, slots=True)
class Comparison:
    versions: tuple[Version, Version]
    traffic: tuple[Traffic, Traffic]
    findings: list[Finding]
    sentence: str


def compare(scope: Scope, a: Version, b: Version) -> Comparison:
    from webapp.reports.versions.traffic import traffic_of  # It loads NumPy.

    before, after = traffic_of(scope, a.digest), traffic_of(scope, b.digest)
    findings = weigh(before.measures, after.measures)
    return Comparison((a, b), (before, after), findings, verdict(findings, a.name, b.name))
