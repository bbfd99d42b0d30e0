"""`python -m openknn` is the `openknn` command."""

from openknn.cli.main import main

if __name__ == "__main__":
    main()
