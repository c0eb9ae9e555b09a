"""What each version was made from."""
