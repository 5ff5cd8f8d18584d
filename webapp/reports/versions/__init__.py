"""An agent's versions as they ran, and whether one did better than another."""
