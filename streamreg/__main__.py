import sys

from streamreg.cli.main import main

sys.exit(main())
