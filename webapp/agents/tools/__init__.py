"""What the built-in agents' tools do: plain, thread-safe functions that return JSON-able dicts.

A small model writes the arguments and reads the result, so bad input comes back as
`{"error": "the cause, and what to try"}` and is never raised.
"""
