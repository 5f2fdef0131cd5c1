"""Under overload, keeps recent users working and turns newcomers away."""
