"""Shows that the simulator can fail: breaks one rule at a time, and expects a seed to catch each.

The faults are compiled into a copy of the tree all at once, each behind a value of the variable MUTANT.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REPLICA = "broker/src/replica/"
METADATA = "crates/metadata/src/"


@dataclass(frozen=True)
class Mutant:
    name: str
    path: str
    # Source text that occurs once in the file, with the expression to replace between «».
    site: str
    broken: str


MUTANTS = [
    Mutant(
        "rule 15: a follower keeps what its leader lacks",
        REPLICA + "follower.rs",
        "Some(offset) if «offset < end_offset»",
        "false",
    ),
    Mutant(
        "rule 15: a deposed leader acknowledges its parked writes",
        REPLICA + "leader.rs",
        "«cx.requests.fail(parked.slot, ErrorCode::REQUEST_TIMED_OUT)»",
        "cx.requests.answer(parked.slot, parked.outcome)",
    ),
    Mutant(
        "rule 16: the high watermark does not wait for a proposed ISR",
        REPLICA + "leader.rs",
        "«proposal.joining.contains(&remote.broker)»",
        "false",
    ),
    Mutant(
        "rule 16: a follower joins the ISR before it has caught up",
        REPLICA + "isr.rs",
        "«remote.counted(local) >= needed»",
        "true",
    ),
    Mutant(
        "rule 17: the high watermark moves below min ISR",
        REPLICA + "leader.rs",
        "if «local.state.isr.len() >= local.min_isr()» {",
        "true",
    ),
    Mutant("rule 18: every restarted replica vouches", METADATA + "apply.rs", "«trust != Trust::Vouches»", "false"),
    Mutant(
        "rule 19: the first answer elects",
        METADATA + "partition.rs",
        "«self.log_ends.iter().any(|end| end.broker == *id)»",
        "true",
    ),
    Mutant("rule 21: a duplicate is answered at once", REPLICA + "leader.rs", "slot, «last_offset + 1»,", "0"),
    Mutant(
        "Disk: unsynced records count toward the high watermark",
        REPLICA + "partition.rs",
        "if «self.must_sync(progress)» { progress.synced_offset }",
        "false",
    ),
    Mutant(
        "compaction: a restored replica keeps values whose tombstones are gone",
        REPLICA + "follower.rs",
        "«log.purged_below() != leader_purged_below»",
        "false",
    ),
    Mutant(
        "rule 21: a transaction's first write is not verified",
        REPLICA + "txn/gate.rs",
        "if appends_nothing || «is_vouched_for(local, producer, cx)» {",
        "true",
    ),
    Mutant(
        "transactions: readers see past an open one",
        REPLICA + "partition.rs",
        "«log.last_stable_offset()»",
        "log.high_watermark()",
    ),
    Mutant(
        "transactions: a new coordinator does not finish the decided ones",
        "crates/txn/src/coordinator.rs",
        "if «is_decided» {",
        "false",
    ),
    Mutant(
        "transactions: a group takes the offsets of an aborted one",
        "crates/group/src/pending.rs",
        "«verdict == Verdict::Commit»",
        "true",
    ),
]


def mutate(source: str, number: int, mutant: Mutant) -> str:
    plain = mutant.site.replace("«", "").replace("»", "")
    if source.count(plain) != 1:
        sys.exit(f"error: {mutant.path} has {source.count(plain)} places that read {plain!r}, not one")
    chosen = f'std::env::var("MUTANT").as_deref() == Ok("{number}")'
    switched = mutant.site.replace("«", f"(if {chosen} {{ {mutant.broken} }} else {{ ").replace("»", " })")
    return source.replace(plain, switched)


def mutated_sources() -> dict[str, str]:
    sources = {mutant.path: (ROOT / mutant.path).read_text() for mutant in MUTANTS}
    for number, mutant in enumerate(MUTANTS):
        sources[mutant.path] = mutate(sources[mutant.path], number, mutant)
    return sources


def build(sources: dict[str, str]) -> Path:
    work = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "mutants"
    tree = work / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    shutil.copytree(ROOT, tree, symlinks=True, ignore=shutil.ignore_patterns("target", ".git", ".cache"))
    for path, source in sources.items():
        (tree / path).write_text(source)
    command = [
        "cargo",
        "build",
        "--quiet",
        "--release",
        "--workspace",
        "--bin=taffrail-sim",
        "--message-format=json-render-diagnostics",
    ]
    built = subprocess.run([*command, f"--target-dir={work}"], cwd=tree, check=True, stdout=subprocess.PIPE, text=True)
    return next(Path(path) for line in built.stdout.splitlines() if (path := json.loads(line).get("executable")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5000, help="give up on a mutant after this many")
    parser.add_argument("--check", action="store_true", help="only check that every mutant still fits the source")
    options = parser.parse_args()
    sources = mutated_sources()
    if options.check:
        return 0
    simulator, survivors = build(sources), 0
    for number, mutant in enumerate(MUTANTS):
        environment = {**os.environ, "MUTANT": str(number)}
        run = subprocess.run([simulator, f"--count={options.seeds}"], env=environment, capture_output=True, text=True)
        caught = [line for line in run.stdout.splitlines() if line.startswith("seed ")]
        if (
            caught
            and subprocess.run([simulator, "--seed", caught[0].split()[1].rstrip(":")], capture_output=True).returncode
        ):
            sys.exit(f"error: this seed fails without any mutant: {caught[0]}")
        print(f"{mutant.name}\n    {caught[0][:160] if caught else 'NOT CAUGHT'}", flush=True)
        survivors += not caught
    print(f"{len(MUTANTS) - survivors} caught, {survivors} not caught")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
