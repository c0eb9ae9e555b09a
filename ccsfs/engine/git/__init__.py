"""Unmodified git in a folder where others are at work. The rules are in `coordinator.rules.git_commands`."""
