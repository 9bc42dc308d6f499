"""Moves arrays to, from and between devices."""
