"""The driver, devices, streams and events."""
