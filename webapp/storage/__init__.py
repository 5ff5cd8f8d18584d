"""Models, the database that holds them, and the ledger. Importing this registers every table."""

from webapp.storage.approvals import Approval
from webapp.storage.attachments import Attachment
from webapp.storage.base import Base, Record
from webapp.storage.blobs import Blob
from webapp.storage.cache_entries import CacheEntry
from webapp.storage.contexts import AgentContext, ContextBase
from webapp.storage.generations import AgentGeneration, GenerationBase, Reasonable
from webapp.storage.import_reports import ImportReport
from webapp.storage.ledger import LedgerEntry
from webapp.storage.memories import AgentMemory, MemoryEntry
from webapp.storage.messages import AgentMessage, MessageBase
from webapp.storage.runs import AgentRun
from webapp.storage.shares import ChatShare
from webapp.storage.spans import Span
from webapp.storage.users import SignIn, User

__all__ = [
    "AgentContext",
    "AgentGeneration",
    "AgentMemory",
    "AgentMessage",
    "AgentRun",
    "Approval",
    "Attachment",
    "Base",
    "Blob",
    "CacheEntry",
    "ChatShare",
    "ContextBase",
    "GenerationBase",
    "ImportReport",
    "LedgerEntry",
    "MemoryEntry",
    "MessageBase",
    "Reasonable",
    "Record",
    "SignIn",
    "Span",
    "User",
]
