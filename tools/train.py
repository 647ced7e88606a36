"""The same as `graphdet train`."""

import sys

from graphdet.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
