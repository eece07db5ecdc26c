"""`python -m monai_weaksup` is the `weaksup` command."""

from monai_weaksup.cli.process import run

if __name__ == "__main__":
    run()
