"""`python -m monai_weaksup` is the `weaksup` command."""

from monai_weaksup.cli import main

if __name__ == "__main__":
    main()
