//! What a plugin reported in one collection.

/// One collection's series and lines.
#[derive(Debug, Default)]
pub struct Collected {
    pub(super) series: Vec<Series>,
    /// Each is a workload's path or name, a label, and its value.
    pub(super) labels: Vec<[String; 3]>,
    /// The lines for programs to read.
    pub lines: Vec<String>,
    /// The lines for people to read.
    pub notices: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Series {
    pub family: String,
    /// Sorted.
    pub labels: Vec<(String, String)>,
    pub values: Vec<f64>,
}

impl Collected {
    /// The value of the one series of a counter or gauge that has these labels, among others.
    ///
    /// # Panics
    /// If several have them.
    #[track_caller]
    pub fn get(&self, family: &str, labels: &[(&str, &str)]) -> Option<f64> {
        Some(self.only(family, labels)?[0])
    }

    /// As [`get`](Collected::get) for a histogram: the counts and the sum that it was set with.
    #[track_caller]
    pub fn histogram(&self, family: &str, labels: &[(&str, &str)]) -> Option<(Vec<u64>, f64)> {
        let (sum, counts) = self.only(family, labels)?.split_last()?;
        Some((counts.iter().map(|count| *count as u64).collect(), *sum))
    }

    /// As [`get`](Collected::get) for a summary: the values, the count and the sum that it was set with.
    #[track_caller]
    pub fn summary(&self, family: &str, labels: &[(&str, &str)]) -> Option<(Vec<f64>, u64, f64)> {
        let (values, [count, sum]) = self.only(family, labels)?.split_last_chunk()?;
        Some((values.to_vec(), *count as u64, *sum))
    }

    /// The value of a label that is set on the workload with this container name or cgroup path.
    pub fn label(&self, workload: &str, label: &str) -> Option<&str> {
        let found = self.labels.iter().find(|[of, name, _]| of == workload && name == label);
        found.map(|[.., value]| value.as_str())
    }

    /// How many series a family has.
    pub fn count(&self, family: &str) -> usize {
        self.series.iter().filter(|series| series.family == family).count()
    }

    #[track_caller]
    fn only(&self, family: &str, labels: &[(&str, &str)]) -> Option<&[f64]> {
        let has = |series: &Series, wanted: &(&str, &str)| {
            series.labels.iter().any(|(name, value)| (name.as_str(), value.as_str()) == *wanted)
        };
        let found: Vec<_> = self
            .series
            .iter()
            .filter(|series| {
                series.family == family && labels.iter().all(|label| has(series, label))
            })
            .collect();
        assert!(found.len() <= 1, "several series match: {found:?}");
        found.first().map(|series| &series.values[..])
    }
}
