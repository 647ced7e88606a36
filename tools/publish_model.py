"""The same as `graphdet publish`."""

import sys

from graphdet.cli import main

if __name__ == "__main__":
    sys.exit(main(["publish", *sys.argv[1:]]))
