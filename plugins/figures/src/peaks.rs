//! Peak memory. The kernel keeps a peak only with the page cache in it, so the other is worked out.

use gaugelet_sdk::{Measure, Quantity, Result, Setup, Workload, memory, process_tree};
use serde::{Deserialize, Serialize, Serializer};

use crate::figure::{Figure, Figures, higher};

const ANONYMOUS: Quantity = Quantity::first_of(&[memory::ANONYMOUS, process_tree::ANONYMOUS]);

pub struct PeakMeter {
    /// In the order of [`Sample`]'s fields.
    measures: [Measure; 5],
}

#[derive(Clone, Copy)]
struct Sample {
    usage: Option<f64>,
    kernel_peak: Option<f64>,
    cache: Option<f64>,
    anonymous: Option<f64>,
    largest_process: Option<f64>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Peaks {
    /// The kernel's peak and the page cache, as of the last sample.
    last: Option<(Option<f64>, Option<f64>)>,
    with_cache: Option<f64>,
    sampled_without_cache: Option<f64>,
    /// The kernel's peak, less the cache that was seen on either side of it. Only `run` has the processes'
    /// peaks to check that against, and it saves nothing.
    #[serde(skip)]
    estimated_without_cache: Option<f64>,
}

/// As an array, like the tally that holds it.
impl Serialize for Peaks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.last, self.with_cache, self.sampled_without_cache).serialize(serializer)
    }
}

impl PeakMeter {
    pub fn new(setup: &mut Setup) -> Result<PeakMeter> {
        Ok(PeakMeter {
            measures: [
                setup.measure(&memory::USAGE)?,
                setup.measure(&memory::PEAK)?,
                setup.measure(&memory::CACHE)?,
                setup.measure(&ANONYMOUS)?,
                setup.measure(&process_tree::LARGEST_RSS)?,
            ],
        })
    }

    pub fn update(
        &self,
        workload: Workload<'_>,
        peaks: &mut Peaks,
        is_older: bool,
        figures: &mut Figures,
    ) {
        let [usage, kernel_peak, cache, anonymous, largest_process] =
            self.measures.each_ref().map(|measure| workload.get(measure));
        let mut sample = Sample { usage, kernel_peak, cache, anonymous, largest_process };
        // What is left in an emptied cgroup is no sample of what its processes used.
        if workload.ended_at().is_some() {
            sample = Sample { usage: None, anonymous: None, ..sample };
        }
        let without_cache = peaks.update(sample, is_older);
        figures[Figure::MemoryPeak] = higher(peaks.with_cache, peaks.with_cache.and(without_cache));
        figures[Figure::MemoryPeakWithoutCache] = without_cache;
    }
}

impl Peaks {
    pub fn has_kernel_peak(&self) -> bool {
        matches!(self.last, Some((Some(_), _)))
    }

    /// Returns the peak without cache. With `is_older`, a peak from before the first sample does not count.
    fn update(&mut self, now: Sample, is_older: bool) -> Option<f64> {
        let at_first = if is_older { (now.kernel_peak, now.cache) } else { (None, None) };
        let (last_peak, last_cache) = self.last.unwrap_or(at_first);
        self.last = Some((now.kernel_peak.or(last_peak), now.cache));
        let new_peak = now.kernel_peak.filter(|peak| Some(*peak) > last_peak);
        self.with_cache = higher(self.with_cache, higher(now.usage, new_peak));
        self.sampled_without_cache = higher(self.sampled_without_cache, now.anonymous);
        let estimate =
            new_peak.zip(higher(last_cache, now.cache)).map(|(peak, cache)| peak - cache);
        self.estimated_without_cache = higher(self.estimated_without_cache, estimate);
        // Both see a spike between samples. One takes a file that came and went for memory, and the
        // other a mapped file, so the lower is the one to trust.
        let unsampled = now.largest_process.map(|largest| {
            self.estimated_without_cache.map_or(largest, |estimate| estimate.min(largest))
        });
        higher(self.sampled_without_cache, unsampled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peaks(is_older: bool, samples: &[[f64; 4]]) -> [Option<f64>; 2] {
        let mut peaks = Peaks::default();
        let without_cache = samples.iter().map(|sample| {
            let [kernel_peak, cache, anonymous, largest_process] = sample.map(Some);
            peaks.update(
                Sample {
                    usage: Some(sample[1] + sample[2]),
                    kernel_peak,
                    cache,
                    anonymous,
                    largest_process,
                },
                is_older,
            )
        });
        let without_cache = without_cache.fold(None, |_, latest| latest);
        [peaks.with_cache, without_cache]
    }

    #[test]
    fn a_spike_between_samples_is_told_from_a_file() {
        let start = [0.0; 4];
        assert_eq!(peaks(false, &[start, [500.0, 100.0, 0.0, 410.0]]), [Some(500.0), Some(400.0)]);
        assert_eq!(peaks(false, &[start, [500.0, 0.0, 0.0, 2.0]]), [Some(500.0), Some(2.0)]);
        assert_eq!(
            peaks(false, &[[90.0, 0.0, 90.0, 0.0], [90.0, 0.0, 0.0, 30.0]]),
            [Some(90.0), Some(90.0)]
        );
        assert_eq!(
            peaks(true, &[[500.0, 5.0, 10.0, 0.0], [500.0, 5.0, 20.0, 0.0]]),
            [Some(25.0), Some(20.0)]
        );
    }
}
