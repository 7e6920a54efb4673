//! The kernel's own count of a cgroup's CPU time, sampled in the background.
//!
//! On a busy machine a burner gets less than its quota, so a reported rate is compared with the
//! rates that the kernel counted, and not with the quota.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
/// The kernel's rates are taken over this long. A rate that is checked must span at least as long.
const WINDOW: Duration = Duration::from_secs(2);
const TOLERANCE: f64 = 0.1;

pub struct CpuTrace(Arc<Mutex<Vec<Sample>>>);

struct Sample {
    time: Instant,
    cpu_seconds: f64,
}

impl CpuTrace {
    /// Samples the cgroup in `directory` until the trace is dropped or the cgroup is removed.
    pub fn start(directory: PathBuf) -> CpuTrace {
        let samples = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::downgrade(&samples);
        thread::spawn(move || {
            while let Some(samples) = shared.upgrade() {
                let time = Instant::now();
                let Some(cpu_seconds) = read_cpu_seconds(&directory) else { return };
                // A thread that was descheduled during the read does not know when the read happened.
                if time.elapsed() < SAMPLE_INTERVAL {
                    samples.lock().unwrap().push(Sample { time, cpu_seconds });
                }
                thread::sleep(SAMPLE_INTERVAL);
            }
        });
        CpuTrace(samples)
    }

    /// Checks that `cpus` lies between the lowest and the highest rate that the kernel has counted.
    #[track_caller]
    pub fn assert_had_rate(&self, cpus: f64) {
        self.assert_had_rate_between(cpus, cpus);
    }

    /// The same check for a rounded figure, which stands for any rate from `min` to `max`.
    #[track_caller]
    pub fn assert_had_rate_between(&self, min: f64, max: f64) {
        let mut rates = self.rates();
        rates.sort_by(f64::total_cmp);
        let [lowest, .., highest] = rates[..] else { panic!("the trace is too short: {rates:?}") };
        assert!(
            max >= lowest * (1.0 - TOLERANCE) && min <= highest * (1.0 + TOLERANCE),
            "{min} to {max} CPUs were reported, and the kernel counted {lowest} to {highest}"
        );
    }

    /// The CPUs used in each window that begins at a sample.
    fn rates(&self) -> Vec<f64> {
        let samples = self.0.lock().unwrap();
        let rate_from = |start: &Sample| {
            let end = samples.iter().find(|end| end.time >= start.time + WINDOW)?;
            Some((end.cpu_seconds - start.cpu_seconds) / (end.time - start.time).as_secs_f64())
        };
        samples.iter().filter_map(rate_from).collect()
    }
}

pub(super) fn read_cpu_seconds(directory: &Path) -> Option<f64> {
    if let Ok(nanoseconds) = fs::read_to_string(directory.join("cpuacct.usage")) {
        return Some(nanoseconds.trim().parse::<f64>().ok()? / 1e9);
    }
    let stat = fs::read_to_string(directory.join("cpu.stat")).ok()?;
    let microseconds = stat.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
    Some(microseconds.parse::<f64>().ok()? / 1e6)
}
