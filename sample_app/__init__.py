"""A small app that shows what workers share. Serve it with `supervisor run sample_app:app`."""

from sample_app.routes import create_app

app = create_app()
