//! A receiver of pushes that answers as it is told to, for the faults that a real one does not have on demand.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use prost::Message;

pub struct ReceiverDouble {
    pub url: String,
    requests: Receiver<Pushed>,
}

/// A request that waits for its answer.
pub struct Pushed {
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub at: Instant,
    stream: TcpStream,
}

pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
    pub unix_millis: i64,
}

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    timeseries: Vec<TimeSeries>,
}

#[derive(Message)]
struct TimeSeries {
    /// On the wire a list of labels is a map.
    #[prost(btree_map = "string, string", tag = "1")]
    labels: BTreeMap<String, String>,
    #[prost(message, required, tag = "2")]
    sample: TimedValue,
}

#[derive(Message)]
struct TimedValue {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    unix_millis: i64,
}

impl ReceiverDouble {
    pub fn new() -> ReceiverDouble {
        ReceiverDouble::at("127.0.0.1:0")
    }

    pub fn at(address: &str) -> ReceiverDouble {
        let listener = TcpListener::bind(address).unwrap();
        let (sender, requests) = channel();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            listener
                .incoming()
                .filter_map(|stream| read(stream.ok()?))
                .try_for_each(|one| sender.send(one).ok())
        });
        ReceiverDouble { url, requests }
    }

    #[track_caller]
    pub fn next(&self) -> Pushed {
        self.requests.recv_timeout(Duration::from_secs(90)).unwrap()
    }
}

impl Pushed {
    pub fn decompressed(&self) -> Vec<u8> {
        if self.headers["content-encoding"] == "snappy" {
            return snap::raw::Decoder::new().decompress_vec(&self.body).unwrap();
        }
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&self.body[..]).read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// The samples of a remote write.
    pub fn samples(&self) -> Vec<Sample> {
        let all = WriteRequest::decode(&self.decompressed()[..]).unwrap().timeseries;
        let flatten = |TimeSeries { labels, sample }| Sample {
            labels,
            value: sample.value,
            unix_millis: sample.unix_millis,
        };
        all.into_iter().map(flatten).collect()
    }

    /// `status` may go on with header lines.
    pub fn answer(mut self, status: &str, body: &[u8]) -> Pushed {
        let head = format!(
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        self.stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        self
    }
}

fn read(stream: TcpStream) -> Option<Pushed> {
    let mut reader = BufReader::new(&stream);
    let mut lines =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let pairs = lines.filter_map(|line| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    });
    let headers: HashMap<_, _> = pairs.collect();
    let mut body = vec![0; headers["content-length"].parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Pushed { target, headers, body, at: Instant::now(), stream })
}
