"""The figures that `--plot` writes, through matplotlib."""
