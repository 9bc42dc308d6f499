"""Files of arrays: their kinds, their headers, and saving them atomically."""
