"""`python -m geojax`, the same as the `geojax` command."""

from geojax.cli import main

if __name__ == "__main__":
    main()
