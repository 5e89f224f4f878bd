"""`python -m fasmtfl`."""

import sys

from fasmtfl.cli import main

if __name__ == "__main__":
    sys.exit(main())
