"""The agent library. It is synchronous, and needs no Flask request."""

from webapp.agentlib.agent_tools import agent_tool
from webapp.agentlib.application import ApplicationAgent, action
from webapp.agentlib.cache import CacheStore, MemoryStore, ToolCache, tool_cache
from webapp.agentlib.chat import ChatAgent
from webapp.agentlib.context import HasContext, has_context
from webapp.agentlib.environment import configure
from webapp.agentlib.errors import (
    BudgetError,
    CostLimitError,
    DeclarationError,
    EmptyReplyError,
    OutputError,
    RunUnavailableError,
    StepLimitError,
    TurnError,
)
from webapp.agentlib.events import (
    Event,
    GenerationFinished,
    GenerationStarted,
    ReasoningDelta,
    Reply,
    TextDelta,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    TurnFailed,
    TurnFinished,
    TurnNotice,
    TurnPaused,
    TurnStarted,
)
from webapp.agentlib.instructions import template
from webapp.agentlib.mcp import check_servers, mcp_server, mcp_servers
from webapp.agentlib.memory import HasMemory, has_memory
from webapp.agentlib.prompt import Prompt
from webapp.agentlib.reasons import HasReasons, has_reasons
from webapp.agentlib.requests import request_as_sent
from webapp.agentlib.stopping import StopSignal
from webapp.agentlib.thread import Context
from webapp.agentlib.tool_marks import ToolResult, cached, parameter, tool, tool_description
from webapp.agentlib.tools import HasTools, has_tools
from webapp.agentlib.updates import StreamsToolUpdates
from webapp.providers.errors import (
    BadKeyError,
    ContextLengthError,
    ProviderError,
    QuotaError,
    RateLimitError,
    RefusalError,
    UnavailableError,
)
from webapp.providers.exchange import Usage
from webapp.providers.prices import Rates
from webapp.storage import (
    AgentContext,
    AgentGeneration,
    AgentMemory,
    AgentMessage,
    AgentRun,
    Approval,
    ContextBase,
    GenerationBase,
    MessageBase,
    Reasonable,
    Record,
    User,
)
from webapp.storage.cohorts import codename, instructions_digest

__all__ = [
    "AgentContext",
    "AgentGeneration",
    "AgentMemory",
    "AgentMessage",
    "AgentRun",
    "ApplicationAgent",
    "Approval",
    "BadKeyError",
    "BudgetError",
    "CacheStore",
    "ChatAgent",
    "Context",
    "ContextBase",
    "ContextLengthError",
    "CostLimitError",
    "DeclarationError",
    "EmptyReplyError",
    "Event",
    "GenerationBase",
    "GenerationFinished",
    "GenerationStarted",
    "HasContext",
    "HasMemory",
    "HasReasons",
    "HasTools",
    "MemoryStore",
    "MessageBase",
    "OutputError",
    "Prompt",
    "ProviderError",
    "QuotaError",
    "RateLimitError",
    "Rates",
    "Reasonable",
    "ReasoningDelta",
    "Record",
    "RefusalError",
    "Reply",
    "RunUnavailableError",
    "StepLimitError",
    "StopSignal",
    "StreamsToolUpdates",
    "TextDelta",
    "ToolCache",
    "ToolFinished",
    "ToolProgress",
    "ToolResult",
    "ToolStarted",
    "TurnError",
    "TurnFailed",
    "TurnFinished",
    "TurnNotice",
    "TurnPaused",
    "TurnStarted",
    "UnavailableError",
    "Usage",
    "User",
    "action",
    "agent_tool",
    "cached",
    "check_servers",
    "codename",
    "configure",
    "has_context",
    "has_memory",
    "has_reasons",
    "has_tools",
    "instructions_digest",
    "mcp_server",
    "mcp_servers",
    "parameter",
    "request_as_sent",
    "template",
    "tool",
    "tool_cache",
    "tool_description",
]
