"""The same as `graphdet browse`."""

import sys

from graphdet.cli import main

if __name__ == "__main__":
    sys.exit(main(["browse", *sys.argv[1:]]))
