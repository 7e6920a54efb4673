//! Both modes do their work once for each line on stdin, and answer with a line.
//!
//! `yardstick floor LIST` reads each file in the list through a kept descriptor, and parses nothing.
//! `yardstick packets` sends small UDP packets over loopback, and gives the nanoseconds for each.

use std::fs::{self, File};
use std::io::{self, Result};
use std::net::UdpSocket;
use std::os::unix::fs::FileExt;
use std::time::Instant;

const PACKETS: u32 = 100_000;

fn main() -> Result<()> {
    match std::env::args().collect::<Vec<_>>().as_slice() {
        [_, mode, list] if mode == "floor" => floor(list),
        [_, mode] if mode == "packets" => packets(),
        _ => Err(io::Error::other("usage: yardstick floor LIST | yardstick packets")),
    }
}

fn floor(list: &str) -> Result<()> {
    let files: Vec<_> = fs::read_to_string(list)?.lines().map(File::open).collect::<Result<_>>()?;
    let mut buffer = vec![0; 16 << 10];
    for _ in io::stdin().lines() {
        let lengths = files.iter().map(|file| file.read_at(&mut buffer, 0));
        println!("{}", lengths.sum::<Result<usize>>()?);
    }
    Ok(())
}

fn packets() -> Result<()> {
    for _ in io::stdin().lines() {
        // Each round has a new socket, because a socket stays in the cgroup where it was made.
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.connect(socket.local_addr()?)?;
        let mut packet = [0; 64];
        let started = Instant::now();
        for _ in 0..PACKETS {
            socket.send(&packet)?;
            socket.recv(&mut packet)?;
        }
        println!("{}", started.elapsed().as_nanos() / u128::from(PACKETS));
    }
    Ok(())
}
