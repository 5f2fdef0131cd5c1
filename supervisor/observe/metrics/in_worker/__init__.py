"""Reports a child's responses and the app's own metrics to the master."""
