"""The API under `/v1`: agents as OpenAI models, and the dashboard as JSON."""
