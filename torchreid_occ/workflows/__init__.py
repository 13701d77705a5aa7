"""What each command does, as one function of a config."""
