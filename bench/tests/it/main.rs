//! The command line. tests/clients/test_bench.py runs the rows against real brokers.

use std::process::{Command, Output};

fn bench(arguments: &[&str]) -> Output {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_taffrail-bench"));
    let output = command.arg("--dir").arg(dir.path()).args(arguments).output().unwrap();
    assert_eq!(dir.path().read_dir().unwrap().count(), 0, "it left files behind");
    output
}

#[test]
fn rows_are_selected_by_a_part_of_their_name() {
    let listed = String::from_utf8(bench(&["--list", "--only", "16KB", "--only", "idle"]).stdout).unwrap();
    let expected = ["limits", "memory/idle", "produce/200B-in-16KB/Disk", "produce/200B-in-16KB/Replicated"];
    assert_eq!(listed.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_failure_names_its_cause() {
    for (arguments, cause) in [
        (["--only", "teleport"], "teleport"),
        (["--broker", "/no/such/program"], "/no/such/program"),
        (["--broker", "false"], "the broker did not start"),
        (["--json", "/no/such/directory/results.json"], "results.json"),
        (["--seconds", "0"], "--seconds"),
    ] {
        let output = bench(&arguments);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.starts_with("error: ") && stderr.contains(cause), "{stderr}");
    }
}
