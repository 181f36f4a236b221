import sys

from pubdef_core.cli import main

sys.exit(main())
