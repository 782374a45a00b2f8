"""`python -m fastevo`."""

import sys

from fastevo.cli import main

if __name__ == "__main__":
    sys.exit(main())
