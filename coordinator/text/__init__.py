"""Algorithms on text: decoding, diffs, merges and globs."""
