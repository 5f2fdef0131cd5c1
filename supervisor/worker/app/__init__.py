"""Importing the app, and making an ASGI 3 app of whatever it is."""
