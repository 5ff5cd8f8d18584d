"""Starts, stops, resumes and recovers turns, and announces their events."""
