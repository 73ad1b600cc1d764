import sys

from benchmarks.search.cli import main

if __name__ == "__main__":
    sys.exit(main())
