import sys

from numlib.cli import main

sys.exit(main())
