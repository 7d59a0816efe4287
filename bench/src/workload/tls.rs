//! What encryption costs, of both clients' and replicas' traffic. The two clusters take turns.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::apart::Apart;
use super::records::{Stage, Traffic, read_for, stream};
use super::{Bench, Budget, Transfer};
use crate::client::Transport;
use crate::report::{CPU_S_PER_GB, Column, Figures, MB_PER_S};

const TURNS: u32 = 4;

pub fn produce(plain: &Bench, traffic: &Traffic) -> Result<Figures> {
    let (_brokers, secure) = launch(plain)?;
    let (benches, stages) = ([plain, &secure], [Stage::new(plain, traffic)?, Stage::new(&secure, traffic)?]);
    let mut producers = [stages[0].producers()?, stages[1].producers()?];
    let figures = take_turns(benches, |side, turn| stream(&mut producers[side], turn))?;
    stages.iter().zip(&producers).try_for_each(|(stage, producers)| stage.verify(producers))?;
    Ok(figures)
}

pub fn consume(plain: &Bench, traffic: &Traffic) -> Result<Figures> {
    let (_brokers, secure) = launch(plain)?;
    let (benches, stages) = ([plain, &secure], [Stage::new(plain, traffic)?, Stage::new(&secure, traffic)?]);
    let mut consumers = Vec::new();
    for stage in &stages {
        let mut producers = stage.producers()?;
        stream(&mut producers, turn(plain.budget))?;
        consumers.push(stage.consumers(&producers)?);
    }
    take_turns(benches, |side, turn| read_for(&mut consumers[side], turn.duration))
}

fn turn(budget: Budget) -> Budget {
    Budget { duration: budget.duration / (2 * TURNS), bytes: budget.bytes / u64::from(2 * TURNS) }
}

fn take_turns(benches: [&Bench; 2], mut work: impl FnMut(usize, Budget) -> Result<u64>) -> Result<Figures> {
    let mut totals = [Transfer::default(); 2];
    for side in (0..TURNS).flat_map(|_| 0..2) {
        totals[side] += benches[side].measure(|| work(side, turn(benches[side].budget)))?;
    }
    let [plain, secure] = totals;
    Ok(vec![
        (MB_PER_S, secure.mb_per_s()),
        (CPU_S_PER_GB, secure.cpu_s_per_gb()),
        (Column("plain_mb_per_s", "plain MB/s"), plain.mb_per_s()),
        (Column("times_plain", "x plain"), secure.mb_per_s() / plain.mb_per_s()),
    ])
}

fn launch(beside: &Bench) -> Result<(Apart, Bench)> {
    // It lasts as long as the scratch directory: the brokers read it again as clients connect.
    let keystore = TempDir::new_in(&beside.launcher.scratch)?.keep();
    let arguments = "req -x509 -newkey ed25519 -nodes -subj /CN=bench -keyout tls.key -out tls.crt \
                     -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let made = Command::new("openssl").args(arguments.split(' ')).current_dir(&keystore).output();
    let made = made.context("cannot run openssl, which makes the certificate")?;
    ensure!(made.status.success(), "openssl failed: {}", String::from_utf8_lossy(&made.stderr));
    let settings = [
        format!("ssl.keystore.location={}", keystore.display()),
        "listener.security.protocol.map=plaintext:SSL".to_owned(),
        "security.inter.broker.protocol=SSL".to_owned(),
    ];
    Apart::launch(beside, &settings, &Transport::trusting(&keystore.join("tls.crt"))?)
}
