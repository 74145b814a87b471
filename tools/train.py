"""The same as `vitswin-mm train`, where OpenMMLab users and launchers look for it."""

import sys

from vitswin_mm.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
