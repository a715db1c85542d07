"""The checks that observe an emulated launch and report its errors."""
