"""The settings that `glassdesk serve` uses. Flags on gunicorn's command line win over them."""

from webapp.config import load_settings
from webapp.server import gunicorn_settings

globals().update(gunicorn_settings(load_settings()))
