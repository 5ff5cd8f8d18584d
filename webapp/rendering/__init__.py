"""Markdown and partials as HTML. Nothing here needs a request, so a worker can push it."""
