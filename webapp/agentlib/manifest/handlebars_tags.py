"""Checks Handlebars tag by tag, since the engine reports no lines and bounds no work.

Each tag that passes is rewritten to go through helpers that count what it prints and repeats.
"""

import re
from dataclasses import dataclass, field

from webapp.agentlib.manifest.errors import BODY, Fault, shown

MAX_TAGS = 10_000
MAX_BLOCK_DEPTH = 20
_LEAST_PASS = 100  # A pass through even an empty loop takes time.
_TAG = re.compile(
    r"(?P<escaped>(?<!\\)\\\{\{)"
    r"|(?P<comment>\{\{~?!(?:--.*?--~?|(?!--).*?)\}\})"
    r"|\{\{(?P<left>~?)(?P<raw>\{)?(?P<body>[^{}]*?)(?(raw)\})(?P<right>~?)\}\}"
    r"|\{\{",
    re.S,
)
_SEGMENT = r"(?:[^\W\d][\w-]*+|\[[\w -]+\])"
_PATH = rf"(?:\.|(?:@|\./|(?:\.\./)++)?{_SEGMENT}(?:[./]{_SEGMENT})*+)"
_VALUE = re.compile(rf"""{_PATH}|-?[0-9]{{1,18}}(?:\.[0-9]+)?|"[^"|]*"|'[^'|]*'""")
_WORD = re.compile(r"""(?:"[^"]*+"|'[^']*+'|\[[^\[\]]*+\]|\S)++""")
_PARAMETERS = re.compile(r"\sas\s++\|([\w\s-]++)\|$")
_BLOCKS = {"if": 1, "unless": 1, "each": 1, "with": 1, "ifEquals": 2, "unlessEquals": 2}
_HELPERS = {"json": 1, "lookup": 2, "role": 1, "section": 1}
_OPTIONS = re.compile(r"indent=[0-9]|includeZero=(true|false)")
ROLES = {"system": "", "user": "User:\n", "model": "Assistant:\n", "assistant": "Assistant:\n"}
_AS_TEXT = r"To show the braces as text, write \{{."


@dataclass(slots=True)
class _Block:
    name: str
    start: int
    piece: int
    parameters: list[str]
    steps_in: bool  # Whether names inside it are those of an item, not of the agent.


@dataclass(slots=True)
class Scan:
    source: str
    pieces: list[str] = field(default_factory=list)
    blocks: list[_Block] = field(default_factory=list)
    names: dict[str, int] = field(default_factory=dict)  # Each input used, and where it first is.
    at: int = 0

    def run(self) -> None:
        end = 0
        for count, tag in enumerate(_TAG.finditer(self.source), 1):
            self.pieces.append(self.source[end : tag.start()])
            self.at, end = tag.span()
            if count > MAX_TAGS:
                raise self.fault(f"Instructions may have {MAX_TAGS:,} tags at most. Use fewer.")
            if tag["escaped"] or tag["comment"]:
                self.pieces.append(tag[0])
            elif tag["body"] is None:
                raise self.fault(f"This {{{{ has no matching }}}}. Close it. {_AS_TEXT}")
            else:
                body = self.tag(tag["body"].strip(), bool(tag["raw"]))
                self.pieces.append(f"{{{{{tag['left']}{body}{tag['right']}}}}}")
        self.pieces.append(self.source[end:])
        if self.blocks:
            name, self.at = self.blocks[-1].name, self.blocks[-1].start
            raise self.fault(f"This #{name} is never closed. Add {{{{/{name}}}}}.")

    def fault(self, message: str) -> Fault:
        return Fault((BODY,), message, self.source.count("\n", 0, self.at))

    def tag(self, body: str, raw: bool) -> str:
        if body.startswith((">", "#>", "#*")):
            raise self.fault("A manifest reads no partials. Put the partial's text here.")
        if body.startswith("#") and not raw:
            return self.open(body[1:].strip())
        if body.startswith("/") and not raw:
            return self.close(body[1:].strip())
        name, *rest = _WORD.findall(body.removeprefix("&")) or [""]
        if name == "else":
            return self.otherwise(rest)
        if not rest:
            return f"show {self.arguments(1, [name], body)}"
        if name == "media":
            raise self.fault("Instructions are text, and cannot attach media. Remove this tag.")
        if name not in _HELPERS:
            raise self.fault(
                f"{shown(name)} is not a helper that a manifest has. Use a single input's name, "
                f"or one of {', '.join(_HELPERS)}. {_AS_TEXT}"
            )
        if name == "role" and (rest[0][0] not in "\"'" or rest[0][1:-1] not in ROLES):
            raise self.fault('Make the role "system", "user" or "model", in quotes.')
        call = f"{name} {self.arguments(_HELPERS[name], rest, body)}"
        return f"show ({call})" if name in ("json", "lookup") else call

    def open(self, body: str) -> str:
        named = _PARAMETERS.search(body)
        name, *rest = _WORD.findall(body[: named.start()] if named else body) or [""]
        if name not in _BLOCKS:
            known = ", ".join(f"#{block}" for block in _BLOCKS)
            raise self.fault(f"{shown('#' + name)} is not a block. Use one of {known}.")
        if len(self.blocks) == MAX_BLOCK_DEPTH:
            raise self.fault(f"Blocks may nest {MAX_BLOCK_DEPTH} deep at most. Flatten them.")
        arguments = self.arguments(_BLOCKS[name], rest, body)
        parameters = named[1].split() if named else []
        steps_in = name in ("each", "with")
        self.blocks.append(_Block(name, self.at, len(self.pieces), parameters, steps_in))
        if name == "each":  # `close` puts the length of the loop in the place of the NUL.
            arguments = f"(repeat {rest[0]} \0)"
        return f"#{name} {arguments}" + (f" as |{' '.join(parameters)}|" if parameters else "")

    def close(self, name: str) -> str:
        if not self.blocks or self.blocks[-1].name != name:
            fix = f"Close #{self.blocks[-1].name} first" if self.blocks else "Remove it"
            raise self.fault(f"{shown('/' + name)} closes no block that is open here. {fix}.")
        block = self.blocks.pop()
        length = str(max(self.at - block.start, _LEAST_PASS))
        self.pieces[block.piece] = self.pieces[block.piece].replace("\0", length)
        return f"/{name}"

    def otherwise(self, words: list[str]) -> str:
        if not self.blocks or (words and words[0] not in ("if", "unless")):
            raise self.fault("Write {{else}} or {{else if name}} inside a block such as #if.")
        self.blocks[-1].steps_in, self.blocks[-1].parameters = False, []
        return f"else {words[0]} {self.arguments(1, words[1:], words[0])}" if words else "else"

    def arguments(self, count: int, words: list[str], body: str) -> str:
        values, options = words[:count], words[count:]
        fits = all(map(_VALUE.fullmatch, values)) and all(map(_OPTIONS.fullmatch, options))
        if len(values) < count or not fits:
            wanted = "one name" if count == 1 else "two names or values"
            raise self.fault(f"The tag {shown(body)} takes {wanted}, and no expression. {_AS_TEXT}")
        for value in values:
            self.note(value)
        return " ".join(words)

    def note(self, path: str) -> None:
        climbs = path.count("../")
        at_top = path.startswith("@root") or sum(b.steps_in for b in self.blocks) == climbs
        name = re.match(rf"(?:@root[./]|this[./]|[./])*({_SEGMENT})", path)
        if not at_top or path in ("true", "false", "null"):
            return
        if path in (".", "@root"):
            self.names.setdefault("this", self.at)
        elif name and not any(path.partition(".")[0] in b.parameters for b in self.blocks):
            self.names.setdefault(name[1].strip("[]"), self.at)
