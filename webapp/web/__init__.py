"""Blueprints and socket handlers. Each view finds, acts and renders."""
