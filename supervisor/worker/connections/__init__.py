"""Taking connections, sharing them with other workers, and letting go of them."""
