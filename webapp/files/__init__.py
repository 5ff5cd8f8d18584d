"""Reads attached files into text and pictures. It knows nothing of the database."""
