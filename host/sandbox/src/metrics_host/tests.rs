use super::*;
use crate::MemoryBudget;

/// Long runs of the same slots take the short way, and each change must leave it.
#[test]
fn any_run_of_collections_gives_the_valid_and_distinct_series_that_were_emitted() {
    let mut random = fastrand::Rng::with_seed(7);
    let account = MemoryBudget::new(|| 1 << 30).open_account(false);
    let mut metrics_host = MetricsHost::new(Rules::default(), &account);
    metrics_host.declare_counter("a_total".to_owned(), String::new()).unwrap().unwrap();
    metrics_host.end_configuring();
    let (mut texts, mut slots, mut repeats) = ([const { None }; 5], vec![0, 1], 0);
    let mut last = MetricSet::default();
    for _ in 0..5000 {
        metrics_host.begin(Duration::ZERO);
        let mut expected = Vec::new();
        for step in [0, 1, 0, 2] {
            if step == 0 && random.u8(..12) == 0 {
                let (slot, name, value) = (
                    random.usize(..5),
                    ["k", "k", "k", "k", "1"][random.usize(..5)],
                    random.u8(..9),
                );
                metrics_host
                    .define_labels(slot as u32, vec![(name.to_owned(), value.to_string())])
                    .unwrap();
                texts[slot] = (name == "k").then(|| format!("k=\"{value}\""));
            } else if step == 1 || (step == 2 && random.u8(..12) == 0) {
                if random.u8(..12) == 0 {
                    slots = (0..random.usize(..4)).map(|_| random.u32(..5)).collect();
                }
                let values: Vec<_> = slots.iter().map(|_| f64::from(random.i8(-1..40))).collect();
                for (slot, value) in slots.iter().zip(&values).filter(|(_, value)| **value >= 0.0) {
                    let is_new = |text: &String| expected.iter().all(|(other, _)| other != text);
                    expected.extend(
                        texts[*slot as usize].clone().filter(is_new).map(|text| (text, *value)),
                    );
                }
                metrics_host.emit(0, slots.clone(), values).unwrap();
            }
        }
        let (set, _) = metrics_host.end().unwrap();
        let found = set
            .families
            .iter()
            .flat_map(Samples::iter)
            .map(|(labels, values)| (labels.text().to_owned(), values[0]));
        assert_eq!(found.collect::<Vec<_>>(), expected);
        repeats += set
            .families
            .iter()
            .zip(&last.families)
            .filter(|(new, old)| Arc::ptr_eq(new.labels(), old.labels()))
            .count();
        last = set;
    }
    assert!(repeats > 500, "{repeats}");
}
