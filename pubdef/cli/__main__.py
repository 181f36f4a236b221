import sys

from pubdef.cli import main

sys.exit(main())
