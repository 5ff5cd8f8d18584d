"""For `gunicorn wsgi:app`, which reads its settings from `gunicorn.conf.py`."""

from webapp.app import create_app

app = create_app()
