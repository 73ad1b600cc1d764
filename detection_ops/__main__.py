"""`python -m detection_ops <command>`."""

import sys

from detection_ops._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
