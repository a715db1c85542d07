"""Records the suites on this machine's GPU."""

from support.gpu_suites.recording import main

if __name__ == "__main__":
    raise SystemExit(main())
