"""The operations, and the parts that they share. An operation checks its options, builds a Program and runs it."""
