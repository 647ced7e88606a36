"""The same as `graphdet logs`."""

import sys

from graphdet.cli import main

if __name__ == "__main__":
    sys.exit(main(["logs", *sys.argv[1:]]))
