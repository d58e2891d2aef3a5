import sys
import warnings

from pu_lightning import cli, interruptions, startup

if __name__ == "__main__":
    startup.ask_for_huge_pages()
    interruptions.listen()
    warnings.filterwarnings("ignore", module="PIL")  # About damaged metadata, or a limit that is lower than ours.
    sys.exit(cli.main(sys.argv[1:]))
