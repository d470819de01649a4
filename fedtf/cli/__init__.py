"""The `fedtf` command: one module for each subcommand."""
