import sys

from cubemm.cli import main

sys.exit(main())
