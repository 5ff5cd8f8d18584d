"""Tries an agent out: replays of past turns, and test sets. No tool ever runs here."""
