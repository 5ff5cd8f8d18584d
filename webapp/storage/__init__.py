"""Models, the database that holds them, and the ledger. Importing this registers every table."""

from webapp.storage.account_links import AccountLink
from webapp.storage.admin_settings import AdminSetting
from webapp.storage.api_keys import ApiKey
from webapp.storage.approvals import Approval
from webapp.storage.attachments import Attachment
from webapp.storage.audit import AuditEntry
from webapp.storage.base import Base, Record
from webapp.storage.blobs import Blob
from webapp.storage.blocks import BLOCKS
from webapp.storage.cache_entries import CacheEntry
from webapp.storage.contexts import AgentContext, ContextBase
from webapp.storage.evals import EvalCase, EvalResult, EvalRun, EvalSet, Replay
from webapp.storage.generations import AgentGeneration, GenerationBase, Reasonable
from webapp.storage.identities import Identity
from webapp.storage.import_reports import ImportReport
from webapp.storage.ledger import LedgerEntry
from webapp.storage.memories import AgentMemory, MemoryEntry
from webapp.storage.messages import AgentMessage, MessageBase
from webapp.storage.runs import AgentRun
from webapp.storage.shares import ChatShare
from webapp.storage.spans import Span
from webapp.storage.stored_agents import Publication, StoredAgent
from webapp.storage.tallies import StoredTally
from webapp.storage.users import SignIn, User

__all__ = [
    "BLOCKS",
    "AccountLink",
    "AdminSetting",
    "AgentContext",
    "AgentGeneration",
    "AgentMemory",
    "AgentMessage",
    "AgentRun",
    "ApiKey",
    "Approval",
    "Attachment",
    "AuditEntry",
    "Base",
    "Blob",
    "CacheEntry",
    "ChatShare",
    "ContextBase",
    "EvalCase",
    "EvalResult",
    "EvalRun",
    "EvalSet",
    "GenerationBase",
    "Identity",
    "ImportReport",
    "LedgerEntry",
    "MemoryEntry",
    "MessageBase",
    "Publication",
    "Reasonable",
    "Record",
    "Replay",
    "SignIn",
    "Span",
    "StoredAgent",
    "StoredTally",
    "User",
]
