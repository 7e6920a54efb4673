use gaugelet_model::metrics::Samples;

use super::*;
use crate::budget::MemoryBudget;

const SLOTS: u32 = 5;

/// A plugin that mostly repeats itself, with a naive account of the series that should come out.
struct RandomPlugin {
    host: MetricsHost,
    random: fastrand::Rng,
    /// The text of each slot that has valid labels.
    texts: [Option<String>; SLOTS as usize],
    emitted_slots: Vec<u32>,
    expected: Vec<(String, f64)>,
}

impl RandomPlugin {
    fn rarely(&mut self) -> bool {
        self.random.u8(..12) == 0
    }

    fn maybe_define_labels(&mut self) {
        if !self.rarely() {
            return;
        }
        let slot = self.random.u32(..SLOTS);
        let value = self.random.u8(..9);
        let is_valid = self.random.u8(..5) > 0;
        let name = if is_valid { "k" } else { "1" };
        self.host.define_labels(slot, vec![(name.to_owned(), value.to_string())]).unwrap();
        self.texts[slot as usize] = if is_valid { Some(format!("k=\"{value}\"")) } else { None };
    }

    fn emit(&mut self) {
        if self.rarely() {
            let count = self.random.usize(..4);
            self.emitted_slots = (0..count).map(|_| self.random.u32(..SLOTS)).collect();
        }
        let mut values = Vec::new();
        for slot in &self.emitted_slots {
            let value = f64::from(self.random.i8(-1..40));
            values.push(value);
            if let Some(text) = &self.texts[*slot as usize]
                && value >= 0.0
                && self.expected.iter().all(|(earlier, _)| earlier != text)
            {
                self.expected.push((text.clone(), value));
            }
        }
        self.host.emit(0, self.emitted_slots.clone(), values).unwrap();
    }
}

/// A repeated collection takes the fast path, and every kind of change must leave it.
#[test]
fn any_run_of_collections_gives_the_valid_and_distinct_series_that_were_emitted() {
    let account = MemoryBudget::new(|| 1 << 30).open_account(false);
    let mut plugin = RandomPlugin {
        host: MetricsHost::new(EmitPolicy::default(), &account),
        random: fastrand::Rng::with_seed(7),
        texts: Default::default(),
        emitted_slots: vec![0, 1],
        expected: Vec::new(),
    };
    plugin.host.declare_counter("a_total".to_owned(), String::new()).unwrap().unwrap();
    plugin.host.end_configuring(&Default::default());
    let mut fast_paths = 0;
    let mut previous = MetricSet::default();
    for _ in 0..5000 {
        plugin.host.begin(Duration::ZERO);
        plugin.maybe_define_labels();
        plugin.emit();
        plugin.maybe_define_labels();
        if plugin.rarely() {
            plugin.emit();
        }
        let (set, _) = plugin.host.end().unwrap();
        let samples = set.families.iter().flat_map(Samples::iter);
        let found: Vec<_> =
            samples.map(|(labels, values)| (labels.text().to_owned(), values[0])).collect();
        assert_eq!(found, std::mem::take(&mut plugin.expected));
        if let ([new], [old]) = (&set.families[..], &previous.families[..]) {
            fast_paths += usize::from(Arc::ptr_eq(new.labels(), old.labels()));
        }
        previous = set;
    }
    assert!(fast_paths > 500, "{fast_paths}");
}
