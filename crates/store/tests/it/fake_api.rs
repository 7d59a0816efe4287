//! Answers that a healthy API server cannot be made to give, from a scripted one on loopback.

use futures::StreamExt;
use serde_json::{Value, json};
use taffrail_store::{KubeStore, Store, StoreError};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

struct FakeApi(TcpListener);

impl FakeApi {
    async fn start() -> (Self, KubeStore) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.default_retry = false;
        (Self(listener), KubeStore::new(config.try_into().unwrap(), "space", "demo"))
    }

    async fn next_request(&self) -> TcpStream {
        let mut socket = BufReader::new(soon(self.0.accept()).await.unwrap().0);
        let (mut line, mut body_bytes) = (String::new(), 0);
        while socket.read_line(&mut line).await.unwrap() > 2 {
            body_bytes = line.strip_prefix("content-length: ").map_or(body_bytes, |n| n.trim().parse().unwrap());
            line.clear();
        }
        socket.read_exact(&mut vec![0; body_bytes]).await.unwrap();
        socket.into_inner()
    }

    /// The answer ends when the socket is dropped.
    async fn begin_answer(&self, code: u16, body: &str) -> TcpStream {
        let mut socket = self.next_request().await;
        socket.write_all(format!("HTTP/1.1 {code} X\r\nconnection: close\r\n\r\n{body}\n").as_bytes()).await.unwrap();
        socket
    }

    /// Answers a list, and begins the watch that follows it.
    async fn begin_watch(&self, listed: Option<Value>, event: &str) -> TcpStream {
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": Vec::from_iter(listed)});
        self.begin_answer(200, &list.to_string()).await;
        self.begin_answer(200, event).await
    }

    async fn answer<T>(&self, call: impl Future<Output = T>, code: u16, body: &str) -> T {
        tokio::join!(call, async { drop(self.begin_answer(code, body).await) }).0
    }
}

fn status(code: u16, reason: &str, details: Value) -> String {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "details": details}).to_string()
}

fn head(data: &str) -> Value {
    let spec = json!({"role": "Head", "sequence": 1, "sizeBytes": 1, "data": data});
    json!({"metadata": {"name": "demo", "resourceVersion": "1"}, "spec": spec})
}

async fn skip_ahead(time: std::time::Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

#[tokio::test]
async fn only_a_404_that_names_the_head_means_that_it_is_missing() {
    let (api, store) = FakeApi::start().await;
    assert_eq!(api.answer(store.read_head(), 404, &status(404, "NotFound", json!({"name": "demo"}))).await, Ok(None));
    for body in ["404 page not found".to_owned(), status(404, "NotFound", json!({}))] {
        assert!(matches!(api.answer(store.read_head(), 404, &body).await, Err(StoreError::Failed(_))), "{body}");
    }
}

#[tokio::test]
async fn a_failed_write_is_never_reported_as_definite() {
    let (api, store) = FakeApi::start().await;
    for (code, body) in [(429, "busy"), (500, "etcdserver: request timed out"), (504, ""), (201, "{\"cut")] {
        let written = api.answer(store.write_head(None, 1, "x".into()), code, body).await;
        assert!(matches!(written, Err(StoreError::Unknown(_))), "{code}: {written:?}");
    }
    let (unanswered, _socket) = tokio::join!(soon(store.write_head(None, 1, "x".into())), async {
        let socket = api.next_request().await;
        skip_ahead(seconds(6)).await;
        socket
    });
    assert_eq!(unanswered, Err(StoreError::Unknown("no answer from the Kubernetes API within 5s".into())));
}

#[tokio::test]
async fn a_watch_outlives_errors_broken_connections_and_silence() {
    let (api, store) = FakeApi::start().await;
    let mut heads = store.watch_head().map(|head| head.map(|head| head.value));
    let (first, _silent) = tokio::join!(heads.next(), async {
        api.begin_answer(503, "starting").await;
        api.begin_watch(None, &format!(r#"{{"type":"ERROR","object":{}}}"#, status(410, "Expired", json!({})))).await;
        api.begin_watch(None, "nonsense").await;
        drop(api.next_request().await);
        api.begin_watch(None, &json!({"type": "ADDED", "object": head("MQ==")}).to_string()).await
    });
    assert_eq!(first, Some(Some("1".into())));

    // The head changes unseen, and then goes unseen.
    skip_ahead(seconds(66)).await;
    assert_eq!(tokio::join!(heads.next(), api.begin_watch(Some(head("Mg==")), "")).0, Some(Some("2".into())));
    assert_eq!(tokio::join!(heads.next(), api.begin_watch(None, "")).0, Some(None));
}
