"""Holds docs/settings.md to the code."""

import re
from pkgutil import resolve_name

from tests.support.web import REPOSITORY
from webapp import ending, server
from webapp.cli import main
from webapp.config import Settings

PAGE = (REPOSITORY / "docs/settings.md").read_text(encoding="utf-8")
UNITS = {"": 1, " million": 10**6, " MB": 2**20, " GB": 2**30}
# Each row's numbers, in order. A bare name is in the module before it.
CONSTANTS = {
    "Body, apart from attachments and imports": "web.responses:MAX_REQUEST_BYTES",
    "Failed sign-ins": "web.throttle:_LIMITS",
    "Message": "runtime.queueing:MAX_MESSAGE",
    "Unfinished turns in a chat": "runtime.queueing:MAX_QUEUED_PER_CHAT",
    "Title, tags and feedback": "web.chats:MAX_TITLE MAX_TAGS MAX_TAG web.turns:MAX_COMMENT",
    "Share links of a chat": "web.shares:MAX_SHARES",
    "Search": "storage.words:MAX_QUERY MAX_TERMS",
    "Memory note": "storage.memories:MAX_NOTE",
    "Model calls": "agentlib:ChatAgent.max_steps",
    "Tool call": "agentlib:ChatAgent.tool_timeout agentlib.tool_batch:MAX_PARALLEL_CALLS",
    "Timed-out calls that are still running": "agentlib.hung_calls:MAX_HUNG_CALLS",
    "Tool result": "agentlib.tool_execution:MAX_RESULT_CHARACTERS",
    "JSON to and from a model or a tool": "providers.text:MAX_DEPTH",
    "Agents that call agents": "agentlib.opening:MAX_NESTING",
    "Provider's response": "providers.reader:MAX_RESPONSE_BYTES",
    "Page read by the browser agent": (
        "agents.tools.public_http:PublicHttp.max_bytes PublicHttp.max_redirects "
        "PublicHttp.max_seconds"
    ),
    "Files in a message": "files.contents:MAX_FILES MAX_FILE_BYTES MAX_MESSAGE_BYTES",
    "Contents of a file": "files.contents:MAX_PDF_PAGES MAX_PIXELS MAX_UNZIPPED_BYTES",
    "Reading a message's files": (
        "files.reading:MAX_SECONDS files.child:_MEMORY web.attachments:MAX_READINGS_PER_USER"
    ),
    "Upload": "web.data:MAX_UPLOAD_BYTES",
    "Zip": "transfer.sources:MAX_MEMBERS MAX_EXPANSION ALWAYS_UNZIPPED_BYTES MAX_UNZIPPED_BYTES",
    "Items in a file": (
        "transfer.ordering:MAX_CHATS transfer.notes:MAX_NOTES "
        "transfer.importing:MAX_FAILURES_IN_A_ROW"
    ),
    "One imported chat": (
        "transfer.incoming:MAX_MESSAGES transfer.json_stream:MAX_CHAT_CHARACTERS "
        "transfer.incoming:MAX_DEPTH"
    ),
    "Size": "agentlib.manifest.limits:MAX_SIZE MAX_VALUES",
    "Nesting": (
        "agentlib.manifest.limits:MAX_DEPTH agentlib.manifest.handlebars_tags:MAX_BLOCK_DEPTH"
    ),
    "Counts": (
        "agentlib.manifest.classes:MAX_INPUTS MAX_CONCERNS "
        "agentlib.manifest.handlebars_tags:MAX_TAGS"
    ),
    "Filled-in instructions": "agentlib.manifest.handlebars:MAX_RENDERED",
    "Agents made in the browser": "agents.publishing:MAX_AGENTS",
    "Sessions": "agentlib.mcp.pool:MAX_CONNECTIONS MAX_PROGRAMS",
    "One server": "agentlib.mcp.session:MAX_TOOLS agentlib.mcp.pool:ATTEMPT_SECONDS",
    "Server file": "agentlib.mcp.server_file:MAX_FILE_BYTES",
    "One call": (
        "web.api.parameters:MAX_MESSAGES web.api.conversation:MAX_FILES_IN_ALL "
        "web.api.output:MAX_SCHEMA_BYTES"
    ),
    "Rows in a page": "web.api.records:MAX_PAGE_ROWS",
    "Keys of a person": "storage.api_keys:MAX_KEYS",
    "Test set": "evals.sets:MAX_CASES MAX_CHECKS MAX_SET_BYTES evals.set_files:MAX_FILE_BYTES",
    "For a person": (
        "evals.sets:MAX_SETS evals.set_runs:MAX_RUNS_AT_ONCE evals.replays:MAX_REPLAYS_AT_ONCE"
    ),
    "Name and password": "storage.users:MAX_NAME MAX_PASSWORD",
}


def numbers_in(text):
    found = re.findall(r"(?<!then )\b(\d[\d,]*)( million| MB| GB|)", text)
    return [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in found]


def values_of(names):
    values, module = [], None
    for name in names.split():
        module = name.rpartition(":")[0] or module
        value = resolve_name(f"webapp.{module}:{name.rpartition(':')[2]}")
        values += numbers_in(str(value)) if isinstance(value, dict) else [value]
    return values


def test_every_number_in_the_table_of_limits_is_the_one_in_the_code():
    rows = re.findall(
        r"^\|[^|]*\| (.+?) \| (\d.*?|The .*?) \|(.*)\|$", PAGE.split("## Limits")[1], re.M
    )
    expected = {what: values_of(names) for what, names in CONSTANTS.items()}
    for what, _, setting in rows:
        if name := setting.strip(" `").removeprefix("GLASSDESK_").lower():
            expected[what] = [Settings.model_fields[name].default]

    assert len(rows) == PAGE.split("## Limits")[1].count("\n| ") - 1
    assert {what: numbers_in(limit) for what, limit, _ in rows} == expected


def test_every_setting_and_command_is_listed():
    settings = {re.sub("(?<=^oidc_).*", "*", name).upper() for name in Settings.model_fields}

    assert set(re.findall(r"`GLASSDESK_([A-Z_*]+)`", PAGE)) == settings
    assert set(re.findall(r"^\| `glassdesk ([a-z-]+)", PAGE, re.M)) == set(main.list_commands(None))


def test_the_examples_wait_for_the_server_to_stop():
    manual = (REPOSITORY / "docs/deployment.md").read_text(encoding="utf-8")
    unit = (REPOSITORY / "deploy/glassdesk.service").read_text()
    waits = re.findall(r"(?:TimeoutStopSec=|--stop-timeout )(\d+)", unit + manual)

    assert f"get {ending.DRAIN_SECONDS} seconds" in manual
    assert f"{ending.CLEAN_UP_SECONDS} more seconds" in manual
    assert min(map(int, waits)) > server.gunicorn_settings(Settings())["graceful_timeout"]
