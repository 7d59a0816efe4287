"""How long a roll of three brokers takes, and how long it keeps a producer waiting: make bench-roll."""

import time

import pytest
from ledger import Ledger
from operations import assert_intact, await_restart, create_topic, request_restart

ROLLS = 5
PARTITIONS = 30


@pytest.mark.bench
def test_roll_speed(demo, traffic):
    bootstrap = traffic.bootstrap(demo)
    create_topic(bootstrap, "rolled", PARTITIONS, 3)
    with Ledger(bootstrap, "rolled", PARTITIONS, records_per_s=1000, producer_config={"log_level": 0}) as ledger:
        ledger.await_progress(100)
        quiet_since_s = time.monotonic()
        ledger.await_progress(200)
        print(f"\nWith no roll, the longest wait for an ack is {ledger.longest_wait_s(quiet_since_s):.2f} s.")
        print(f"{PARTITIONS} partitions, 1,000 records/s, acks=all\nroll  seconds  longest wait for an ack (s)")
        for number in range(1, ROLLS + 1):
            began_s = time.monotonic()
            await_restart(demo, request_restart(demo))
            took_s = time.monotonic() - began_s
            ledger.await_progress()
            print(f"{number:4}  {took_s:7.1f}  {ledger.longest_wait_s(began_s):5.2f}")
    assert_intact(ledger)
