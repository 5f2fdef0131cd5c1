"""A child's logs, and where they meet the app's own."""
