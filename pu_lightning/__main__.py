import sys

from pu_lightning import cli, interruptions

if __name__ == "__main__":
    interruptions.listen()
    sys.exit(cli.main(sys.argv[1:]))
