"""What the master knows of its children, and how it shows that: status, health and metrics."""
