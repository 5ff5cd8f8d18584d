"""Takes a person's chats out as files, and brings them in from ours and from other products."""
