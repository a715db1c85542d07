"""Checks what lesson 27 says of the recorded runs."""

from gpulearn.timing.record import recorded_lesson

GRADIENT_BYTES = 16 * 4096 * 4096 * 2


def copies():
    return {int(size): ms for size, ms in recorded_lesson("one_message").milliseconds.items()}


def gain(batch, gigabytes_a_second):
    work = recorded_lesson("one_cards_share").milliseconds[batch]
    exchange = 14 * (0.005 + GRADIENT_BYTES / 8 / gigabytes_a_second / 1e6)
    return 8 * work / (work + exchange)


def test_16_kib_take_less_than_twice_as_long_as_256_bytes():
    assert copies()[16384] < 2 * copies()[256]


def test_latency_and_bandwidth_describe_the_whole_curve():
    times = copies()
    for size, ms in times.items():
        assert 0.5 < ms / (min(times.values()) + size * times[4**13] / 4**13) < 2.5


def test_the_copy_falls_short_of_the_datasheet():
    assert 4**13 / copies()[4**13] / 1e6 < 64


def test_nvlink_would_give_more_than_seven_gpus_worth_on_the_large_batch():
    assert gain("16,384 tokens", 450) > 7


def test_either_slow_link_would_give_fewer_than_three_on_the_small_batch():
    assert max(gain("1,024 tokens", 64), gain("1,024 tokens", 50)) < 3
