"""Requests and replies on the daemon's socket, and their rendering as text."""
