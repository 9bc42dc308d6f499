"""The description of an operation, for any device: its Program, its Job, and the Backend that runs them."""
