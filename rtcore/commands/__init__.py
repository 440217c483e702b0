"""One module for each command, with `main(config, args) -> exit status`."""
