from support.card_suites.recording import main

if __name__ == "__main__":
    raise SystemExit(main())
