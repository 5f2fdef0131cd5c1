"""What an operator sees of the server: logs, metrics and stalls."""
