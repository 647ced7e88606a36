"""The same as `graphdet test`."""

import sys

from graphdet.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
