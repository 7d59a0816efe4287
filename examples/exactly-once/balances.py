"""Keeps each account's balance from a stream of payments, counting every payment exactly once.

balances.py BOOTSTRAP [STATE_DIRECTORY]
"""

import sys

from quixstreams import Application, State


def settle(payment: dict[str, int], account: State) -> dict[str, int]:
    balance = account.get("balance", 0) + payment["cents"]
    account.set("balance", balance)
    return {"payment": payment["id"], "balance": balance}


def main(bootstrap: str, state_directory: str = "state") -> None:
    app = Application(
        broker_address=bootstrap,
        consumer_group="balances",
        auto_offset_reset="earliest",
        state_dir=state_directory,
        # The output, the changes of state and the input's offsets are committed in one transaction.
        processing_guarantee="exactly-once",
        commit_interval=0.1,
        consumer_poll_timeout=0.1,
        # With fixed names, a restart aborts the last run's transaction and takes its partitions at once.
        producer_extra_config={"transactional.id": "instance-1"},
        consumer_extra_config={"group.instance.id": "instance-1"},
    )
    app.dataframe(app.topic("payments")).apply(settle, stateful=True).to_topic(app.topic("balances"))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
