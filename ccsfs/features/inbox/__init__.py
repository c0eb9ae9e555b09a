"""Notices and messages."""
