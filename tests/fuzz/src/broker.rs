//! The input is a request frame without its length, for a broker that runs in this process. The broker must not panic,
//! and must go on answering. It keeps its state, so a finding may need the inputs before it.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// A request may be parked, or have no answer.
const PATIENCE: Duration = Duration::from_millis(20);
const START_TIMEOUT: Duration = Duration::from_secs(10);

static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(start);
static CONNECTION: Mutex<Option<TcpStream>> = Mutex::new(None);

fn start() -> SocketAddr {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    thread::spawn(move || {
        let (dir, port) = (tempfile::tempdir().unwrap(), format!("--port={}", address.port()));
        let arguments = ["taffrail-broker", "dev", "--brokers=1", "--log-level=error", &port, "--dir"].map(Into::into);
        let ended = taffrail_broker::launch::run(arguments.into_iter().chain([dir.path().into()]));
        panic!("the broker has ended: {ended:?}");
    });
    let deadline = Instant::now() + START_TIMEOUT;
    // The smallest ApiVersions request.
    while connect(address).and_then(|mut stream| ask(&mut stream, b"\0\x12\0\0\0\0\0\0\xff\xff")).is_err() {
        assert!(Instant::now() < deadline, "the broker did not start");
        thread::sleep(PATIENCE);
    }
    address
}

fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn ask(stream: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut answer = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut answer)?;
    assert_eq!(answer[..4], frame[4..8], "the answer has another correlation id");
    Ok(())
}

pub fn run(input: &[u8]) -> bool {
    // A frame that does not decode only costs a connection.
    if !crate::request::run(input) {
        return false;
    }
    let mut kept = CONNECTION.lock().unwrap();
    let mut stream = kept.take().unwrap_or_else(|| connect(*ADDRESS).unwrap());
    *kept = ask(&mut stream, input).is_ok().then_some(stream);
    kept.is_some()
}
