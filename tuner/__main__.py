"""`python -m tuner` is `lwstune`."""

from tuner.cli import main

main()
