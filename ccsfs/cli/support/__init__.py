"""Code that the commands use. The modules one folder up are the commands themselves."""
