"""`pack`, and the way of a packed batch between processes."""
