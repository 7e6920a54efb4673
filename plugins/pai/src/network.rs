//! A container's traffic: from its namespace's interfaces, or on the host's network from the kernel's
//! count for its cgroup.

use std::time::Duration;

use gaugelet_sdk::{Rate, Reading, Result, Setup, Snapshot, Workload, network};

/// In, and then out.
type Both<T> = [T; 2];

pub struct Network {
    interfaces: network::Bytes,
    traffic: Both<Reading<f64>>,
    counted_seconds: Reading<f64>,
}

/// Bytes so far.
pub struct Sample {
    pub bytes: Both<Option<f64>>,
    read_at: Duration,
    /// When the count began at zero, where that is known.
    began_at: Option<Duration>,
}

#[derive(Default)]
pub struct Rates {
    rates: Both<Rate>,
    has_begun: bool,
}

impl Network {
    pub fn new(setup: &mut Setup) -> Result<Network> {
        Ok(Network {
            interfaces: network::Bytes::new(setup)?,
            traffic: [
                setup.reading("network:traffic", "rx_bytes")?,
                setup.reading("network:traffic", "tx_bytes")?,
            ],
            counted_seconds: setup.reading("network:traffic", "counted_seconds")?,
        })
    }

    pub fn sample(&self, snapshot: &Snapshot, workload: Workload<'_>) -> Sample {
        if workload.is_on_host_network() {
            workload.request(&self.counted_seconds);
            let read_at = snapshot.read_time(&self.counted_seconds);
            let began_at = workload
                .get(&self.counted_seconds)
                .map(|seconds| read_at.saturating_sub(Duration::from_secs_f64(seconds)));
            return Sample {
                bytes: self.traffic.each_ref().map(|reading| workload.get(reading)),
                read_at,
                began_at,
            };
        }
        let bytes = [self.interfaces.received(workload), self.interfaces.sent(workload)];
        Sample { bytes, read_at: self.interfaces.read_time(snapshot), began_at: None }
    }
}

impl Rates {
    /// Bytes a second since the last sample.
    pub fn update(&mut self, sample: &Sample) -> Both<Option<f64>> {
        if let Some(began_at) = sample.began_at.filter(|_| !self.has_begun) {
            self.has_begun = true;
            self.rates.iter_mut().for_each(|rate| _ = rate.update(began_at, Some(0.0)));
        }
        [0, 1]
            .map(|direction| self.rates[direction].update(sample.read_at, sample.bytes[direction]))
    }
}
