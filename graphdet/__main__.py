import sys

from graphdet.cli import main

sys.exit(main())
