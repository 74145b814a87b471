"""The same as `vitswin-mm test`, where OpenMMLab users and launchers look for it."""

import sys

from vitswin_mm.cli import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
