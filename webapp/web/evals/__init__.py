"""Replays and test sets. The logic is in `webapp.evals`; these find, act and draw."""
