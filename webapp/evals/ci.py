"""A finished run as a pipeline sees it: which results are regressions, and JUnit XML."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

from sqlalchemy import select

from webapp.storage import EvalCase, EvalResult
from webapp.storage.database import database

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ELEMENTS = {"regression": "failure", "error": "error", "known": "skipped"}


@dataclass(frozen=True, slots=True)
class Line:
    name: str
    known_failure: bool
    result: EvalResult

    @property
    def word(self) -> str:
        """The set is its own baseline: no earlier run is needed, and a retry hides nothing."""
        if self.result.status == "passed":
            return "fixed" if self.known_failure else "passed"
        if self.result.status == "failed":
            return "known" if self.known_failure else "regression"
        return "error"

    @property
    def problem(self) -> str:
        return self.result.problem or ("It was not run." if self.word == "error" else "")


def lines_of(run_id: int) -> list[Line]:
    found = select(EvalCase.name, EvalCase.known_failure, EvalResult).join(EvalResult)
    with database().session() as session:
        rows = session.execute(found.where(EvalResult.eval_run_id == run_id).order_by(EvalCase.id))
        return [Line(*row) for row in rows]


def junit(suite_name: str, agent: str, lines: list[Line]) -> bytes:
    def add(
        parent: ElementTree.Element, tag: str, text: str = "", **given: object
    ) -> ElementTree.Element:
        attributes = {name: _NOT_XML.sub("\ufffd", str(value)) for name, value in given.items()}
        element = ElementTree.SubElement(parent, tag, attributes)
        element.text = _NOT_XML.sub("\ufffd", text) or None
        return element

    words = [line.word for line in lines]
    seconds = [((line.result.outcome or {}).get("duration_ms") or 0) / 1000 for line in lines]
    root = ElementTree.Element("testsuites")
    suite = add(
        root,
        "testsuite",
        name=suite_name,
        tests=len(lines),
        failures=words.count("regression"),
        errors=words.count("error"),
        skipped=words.count("known"),
        time=f"{sum(seconds):.3f}",
    )
    for line, taken in zip(lines, seconds, strict=True):
        case = add(suite, "testcase", name=line.name, classname=agent, time=f"{taken:.3f}")
        if tag := _ELEMENTS.get(line.word):
            add(case, tag, line.problem, message=line.problem.partition("\n")[0])
        if reply := (line.result.outcome or {}).get("text"):
            add(case, "system-out", reply)
    ElementTree.indent(root)
    written: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return written
