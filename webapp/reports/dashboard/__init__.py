"""What the dashboard shows. Every report takes a viewer, and holds only what they may read."""
