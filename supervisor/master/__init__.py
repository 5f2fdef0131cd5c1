"""Code that runs only in the master."""
