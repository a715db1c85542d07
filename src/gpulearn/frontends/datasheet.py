"""Facts about an A100 that scripts ask each library for, and that the emulator has no use for."""

CLOCK_KHZ = 1_410_000
MEMORY_CLOCK_KHZ = 1_593_000
MEMORY_BUS_BITS = 5120
L2_BYTES = 40 << 20
