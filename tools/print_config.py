"""The same as `graphdet config`."""

import sys

from graphdet.cli import main

if __name__ == "__main__":
    sys.exit(main(["config", *sys.argv[1:]]))
