"""`python -m vireg` is the `vireg` command."""

from vireg.cli import main

if __name__ == "__main__":
    main(prog_name="vireg")
