"""Made-up chats, traces and costs, stored as real turns store theirs."""
