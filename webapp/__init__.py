"""Glassdesk: chat with tool-using agents, and see what every reply cost."""
