//! The cost of moving bytes between loopback sockets and the page cache.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::tempfile_in;

use super::{CHUNK_BYTES, chunk};
use crate::threads;
use crate::usage::thread_cpu_s;
use crate::workload::Transfer;

type Role<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

/// A producer, a leader and two followers that do nothing but move bytes. The producer's CPU is not counted.
pub fn replicate(dir: &Path, chunks: usize) -> Result<Transfer> {
    let ((mut producer, to_leader), (first, to_first), (second, to_second)) = (pair()?, pair()?, pair()?);
    // Closing a file frees its pages, which is no part of the work. So the files outlast the roles.
    let files = [tempfile_in(dir)?, tempfile_in(dir)?, tempfile_in(dir)?];
    let payload = chunk();
    let roles: [Role; 4] = [
        Box::new(move || (0..chunks).try_for_each(|_| Ok(producer.write_all(&payload)?))),
        Box::new(|| replica(to_leader, &files[0], vec![first, second], chunks)),
        Box::new(|| replica(to_first, &files[1], Vec::new(), chunks)),
        Box::new(|| replica(to_second, &files[2], Vec::new(), chunks)),
    ];
    let start = Instant::now();
    let cpu_s = threads::each(roles, thread_cpu_s)?;
    Ok(Transfer { bytes: (chunks * CHUNK_BYTES) as u64, elapsed: start.elapsed(), cpu_s: cpu_s[1..].iter().sum() })
}

/// With the CPU of both ends, and with that of the sender alone.
pub fn sendfile(dir: &Path, chunks: usize) -> Result<(Transfer, Transfer)> {
    let (mut file, mut buffer) = (tempfile_in(dir)?, chunk());
    (0..chunks).try_for_each(|_| file.write_all(&buffer))?;
    let ((sender, mut receiver), file, bytes) = (pair()?, &file, chunks * CHUNK_BYTES);
    let roles: [Role; 2] = [
        Box::new(move || send_range(file, 0, bytes, &sender)),
        Box::new(move || (0..chunks).try_for_each(|_| Ok(receiver.read_exact(&mut buffer)?))),
    ];
    let start = Instant::now();
    let cpu_s = threads::each(roles, thread_cpu_s)?;
    let both = Transfer { bytes: bytes as u64, elapsed: start.elapsed(), cpu_s: cpu_s.iter().sum() };
    Ok((both, Transfer { cpu_s: cpu_s[0], ..both }))
}

fn replica(mut input: TcpStream, mut file: &File, followers: Vec<TcpStream>, chunks: usize) -> Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    for index in 0..chunks {
        input.read_exact(&mut buffer)?;
        file.write_all(&buffer)?;
        followers.iter().try_for_each(|follower| send_range(file, index * CHUNK_BYTES, CHUNK_BYTES, follower))?;
    }
    Ok(())
}

fn send_range(file: &File, start: usize, bytes: usize, socket: &TcpStream) -> Result<()> {
    let (mut position, end) = (start as u64, (start + bytes) as u64);
    while position < end {
        let left = (end - position) as usize;
        ensure!(rustix::fs::sendfile(socket, file, Some(&mut position), left)? > 0, "the file ends too soon");
    }
    Ok(())
}

fn pair() -> Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sender = TcpStream::connect(listener.local_addr()?)?;
    sender.set_nodelay(true)?;
    Ok((sender, listener.accept()?.0))
}
