"""The LIBERO evaluation. It is a command, `python -m sloop.libero`, and offers no names."""
