use std::sync::Arc;

use futures::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::*;
use crate::net::Memory;

const DEADLINE: Duration = Duration::from_secs(60);
const NO_LIMIT: usize = i32::MAX as usize;

async fn pair() -> (TcpStream, Stream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sender = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    sender.set_nodelay(true).unwrap();
    (sender, Stream::plain(listener.accept().await.unwrap().0))
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

/// Polls the reader, cancelling it each time, until it holds `bytes` of an incomplete frame.
async fn read_until_holding(reader: &mut FrameReader<'_>, bytes: usize) {
    while reader.buffer.len() < bytes {
        assert!(reader.next().now_or_never().is_none());
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn frames_survive_a_cut_at_every_byte() {
    let bodies: [&[u8]; 4] = [b"first", b"", b"x", b"the last frame"];
    let stream = bodies.map(framed).concat();
    let (mut sender, receiver) = pair().await;
    let mut reader = FrameReader::new(&receiver, 100);
    for cut in 1..stream.len() {
        sender.write_all(&stream[..cut]).await.unwrap();
        let (mut start, mut sent_all) = (0, false);
        for body in bodies {
            let end = start + LENGTH_BYTES + body.len();
            if end > cut && !sent_all {
                read_until_holding(&mut reader, cut - start).await;
                sender.write_all(&stream[cut..]).await.unwrap();
                sent_all = true;
            }
            assert_eq!(reader.next().await.unwrap().unwrap(), body, "cut at {cut}");
            start = end;
        }
    }
}

/// Readers share the pool, and frames outlive their buffers' return to it: none may be written over.
#[tokio::test]
async fn frames_of_every_awkward_size_arrive_intact_on_connections_that_share_buffers() {
    // Room for one pooled buffer, so that the readers also meet a shortage.
    let memory = Arc::new(Memory::new(3 * BUFFER_BYTES));
    let edges = [8, SHORT_READ_AHEAD_BYTES, READ_AHEAD_BYTES, BUFFER_BYTES / 2, BUFFER_BYTES, 4 * BUFFER_BYTES];
    let edges = [&edges[..], &[BUFFER_BYTES - SHORT_READ_AHEAD_BYTES, BUFFER_BYTES - READ_AHEAD_BYTES]].concat();
    let mut noise = vec![0; 5 * BUFFER_BYTES];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    let connection = async |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sizes: Vec<usize> = edges.iter().flat_map(|edge| edge - 5..=edge + 1).collect();
        sizes.extend((0..300).map(|_| rng.usize(..20_000)));
        rng.shuffle(&mut sizes);
        let bodies: Vec<&[u8]> = sizes.iter().map(|size| &noise[rng.usize(..100_000)..][..*size]).collect();
        let (mut sender, receiver) = pair().await;
        let mut unsent = Bytes::from(bodies.iter().map(|body| framed(body)).collect::<Vec<_>>().concat());
        let send = async move {
            while !unsent.is_empty() {
                let scale = rng.u32(..21);
                sender.write_all(&unsent.split_to(rng.usize(1..=1 << scale).min(unsent.len()))).await.unwrap();
                tokio::task::yield_now().await;
            }
        };
        let receive = async {
            let account = Account::new(memory.clone());
            let (mut reader, mut kept) = (FrameReader::new(&receiver, NO_LIMIT).on(&account), Vec::new());
            for (index, body) in bodies.iter().enumerate() {
                let frame = reader.next().await.unwrap().unwrap();
                assert!(frame == body, "seed {seed}, frame {index} of {} bytes", body.len());
                kept.extend((index % 9 == 0).then_some((frame, body)));
            }
            assert_eq!(reader.next().await.unwrap(), None);
            assert!(kept.iter().all(|(frame, body)| frame == *body), "seed {seed}");
        };
        tokio::join!(send, receive);
    };
    timeout(DEADLINE, futures::future::join_all((1..=3).map(connection))).await.unwrap();
    assert_eq!(memory.used_bytes(), 0);
}

#[tokio::test]
async fn a_length_is_refused_as_soon_as_it_is_known() {
    for (length, accepted) in [(100, true), (101, false), (i32::MAX, false), (-1, false), (i32::MIN, false)] {
        let (mut sender, receiver) = pair().await;
        sender.write_all(&i32::to_be_bytes(length)).await.unwrap();
        drop(sender);
        let read = FrameReader::new(&receiver, 100).next().await.map_err(|error| error.kind());
        assert_eq!(read, if accepted { Ok(None) } else { Err(io::ErrorKind::InvalidData) }, "{length}");
    }
}

#[tokio::test]
async fn a_sender_that_announces_much_and_sends_little_holds_little() {
    let memory = Arc::new(Memory::new(8 * BUFFER_BYTES));
    let account = Account::new(memory.clone());
    let (mut sender, receiver) = pair().await;
    let mut reader = FrameReader::new(&receiver, NO_LIMIT).on(&account);
    let start = [&framed(&vec![1; 3 * BUFFER_BYTES])[..], &i32::MAX.to_be_bytes(), b"little"].concat();
    let (_, first) = tokio::join!(sender.write_all(&start), reader.next());
    let first = first.unwrap().unwrap();
    read_until_holding(&mut reader, 10).await;
    assert!(reader.next().now_or_never().is_none());
    assert!(reader.buffer.capacity() <= SHORT_READ_AHEAD_BYTES);
    assert!(first.is_unique(), "the reader keeps the large frame's memory alive");
    assert_eq!(memory.used_bytes(), 0);
}

#[tokio::test]
async fn large_frames_take_turns_and_a_stalled_one_loses_its_turn() {
    let memory = Arc::new(Memory::new(6 * BUFFER_BYTES));
    let accounts = [(); 2].map(|()| Account::new(memory.clone()));
    let frame = framed(&vec![7; 2 * BUFFER_BYTES]);
    let ((mut stalling, stalled), (mut sender, receiver)) = (pair().await, pair().await);
    let mut first = FrameReader::new(&stalled, NO_LIMIT).on(&accounts[0]);
    let mut second = FrameReader::new(&receiver, NO_LIMIT).on(&accounts[1]);
    let _ =
        tokio::join!(stalling.write_all(&frame[..frame.len() - 1]), read_until_holding(&mut first, frame.len() - 1));
    let start = SHORT_READ_AHEAD_BYTES;
    let _ = tokio::join!(sender.write_all(&frame[..start]), read_until_holding(&mut second, start));
    assert!(second.next().now_or_never().is_none());
    assert!(second.reserved.is_none() && second.buffer.capacity() < frame.len());

    tokio::time::pause();
    assert_eq!(first.next().await.unwrap_err().to_string(), "a request took too long to arrive");
    tokio::time::resume();
    drop(first);
    let (_, read) = tokio::join!(sender.write_all(&frame[start..]), second.next());
    assert!(read.unwrap().unwrap() == frame[LENGTH_BYTES..]);
}
