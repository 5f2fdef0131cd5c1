"""Holds each release's job queue, sizes its pool, and learns which routes belong there."""
