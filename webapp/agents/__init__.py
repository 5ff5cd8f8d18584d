"""The agent registry, and the built-in agents."""
