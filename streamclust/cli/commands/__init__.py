"""The subcommands. Each is a module with a Typer named `app`, registered in `cli.main.COMMANDS`."""
