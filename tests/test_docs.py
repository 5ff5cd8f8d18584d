"""Runs the examples in docs/*.md, each page from top to bottom in one namespace.

Every ```python block runs, in an empty directory that is on `sys.path`, with a real database.
The namespace starts with `provider`, a `ScriptedProvider` that answers "Hello." once its script
has run out, and the users `alice` and `bob`. Functions named `test_*` are called.

Two HTML comments, which a reader does not see, steer a page:

    <!-- file: agents/shop.py -->
    writes the next block, in any language, to that path. A `.py` file is then imported.

    <!-- run
    provider.call_tool("find_order", number="A1")
    -->
    runs hidden Python at that place: set-up before a block, or assertions after it. It may call
    `on_exit(function)`, or `enter(context_manager)`, for what must end with the page.
"""

import importlib
import re
import sys
import textwrap
import types
from contextlib import ExitStack
from pathlib import Path

import pytest

from webapp.agentlib.testing import ScriptedProvider
from webapp.storage import Base

DOCS = Path(__file__).parent.parent / "docs"
PIECE = re.compile(
    r"<!--\s*run\s(?P<hidden>.*?)-->"
    r"|(?:<!--\s*file:\s*(?P<path>\S+)\s*-->\s*?)?"
    r"^(?P<fence> *`{3,})(?P<language>\w*)[^\n]*\n(?P<code>.*?)^(?P=fence) *$",
    re.MULTILINE | re.DOTALL,
)


class Talkative(ScriptedProvider):
    def send(self, path, body, line):
        if not self.remaining:
            self.reply("Hello.")
        super().send(path, body, line)


def examples(page):
    """Each example's path (if it is a file), its text, and the number of lines above it."""
    text = page.read_text(encoding="utf-8")
    for piece in PIECE.finditer(text):
        group = "hidden" if piece["hidden"] else "code"
        if piece["hidden"] or piece["path"] or piece["language"] in ("python", "py"):
            above = text.count("\n", 0, piece.start(group))
            yield piece["path"], textwrap.dedent(piece[group]), above


def call_tests(namespace):
    for name in [name for name in namespace if name.startswith("test_")]:
        namespace.pop(name)()


def write_and_import(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(code, encoding="utf-8")
    if path.suffix == ".py":
        name = ".".join(path.with_suffix("").parts)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        call_tests(vars(importlib.import_module(name)))


@pytest.fixture
def run_page(database, alice, bob, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # A page may rewrite a file at once.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    written, tables = set(), set(Base.metadata.tables)

    def run(page):
        with ExitStack() as stack:
            namespace = vars(module)
            namespace.update(alice=alice, bob=bob, provider=stack.enter_context(Talkative()))
            namespace.update(on_exit=stack.callback, enter=stack.enter_context)
            for path, code, above in examples(page):
                if path:
                    written.add(Path(path).parts[0].removesuffix(".py"))
                    write_and_import(Path(path), code)
                else:
                    exec(compile("\n" * above + code, page, "exec"), namespace)
                    call_tests(namespace)

    yield run
    for name in [name for name in sys.modules.copy() if name.partition(".")[0] in written]:
        del sys.modules[name]
    for name in set(Base.metadata.tables) - tables:
        Base.metadata.remove(Base.metadata.tables[name])


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
        if any(examples(page))
    ],
    ids=lambda page: page.name,
)
def test_the_examples_on_a_page_run(page, run_page):
    run_page(page)


def test_a_wrong_example_fails_at_its_own_line(run_page, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "<!-- file: shelf/sizes.py -->\n```python\nSMALL = 1\n```\n"
        "<!-- run LARGE = 3 -->\n"
        "```sh\nexit 1\n```\n"
        "- In a list:\n\n  ```python\n  from shelf.sizes import SMALL\n"
        "  assert SMALL == LARGE, (SMALL, LARGE)\n  ```\n"
    )

    with pytest.raises(AssertionError, match=r"\(1, 3\)") as failure:
        run_page(page)

    assert (failure.traceback[-1].path, failure.traceback[-1].lineno + 1) == (page, 13)
