import os
import sys
import warnings
from pathlib import Path

from pu_lightning import cli, interruptions

_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")

if __name__ == "__main__":
    if _HUGE_PAGES.exists() and "[madvise]" in _HUGE_PAGES.read_text():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Or torch's large tensors spend their time on page faults.
    interruptions.listen()
    warnings.filterwarnings("ignore", module="PIL")  # About damaged metadata, or a limit that is lower than ours.
    sys.exit(cli.main(sys.argv[1:]))
