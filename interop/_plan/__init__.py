"""What an operation is, apart from any device: its Program, its Job, and the Backend that runs them."""
