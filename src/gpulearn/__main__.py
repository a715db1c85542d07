"""`python -m gpulearn`."""

from gpulearn.cli.main import main

if __name__ == "__main__":
    main()
