"""What a child finds out about itself: stalls, stacks and metrics."""
