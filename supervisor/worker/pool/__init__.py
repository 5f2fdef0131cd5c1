"""The offload pool's processes, and a worker's relay to them."""
