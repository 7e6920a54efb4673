use std::time::Duration;

use gaugelet_model::metrics::{Family, Kind, LabelSet, Samples};

use super::labeller::MAX_WAIT;
use super::*;

fn workload(id: u64, path: &str, name: Option<&str>) -> Arc<Workload> {
    let attributes = [("path", Some(path)), ("container.name", name)].into_iter();
    let attributes = attributes.filter_map(|(key, value)| Some((key.into(), value?.into())));
    Arc::new(Workload { id, attributes: attributes.collect() })
}

fn set(series: &[&[(&str, &str)]]) -> Arc<MetricSet> {
    let family = Family { name: "level".into(), help: String::new(), kind: Kind::Gauge };
    let mut samples = Samples::new(family.into());
    for (index, labels) in series.iter().enumerate() {
        samples.push(&LabelSet::new(labels).unwrap().into(), &[index as f64]).unwrap();
    }
    Arc::new(MetricSet { families: vec![samples], lines: Vec::new() })
}

struct Rig {
    labelling: Labelling,
    now: Instant,
}

impl Rig {
    fn new() -> Rig {
        let rig = Rig { labelling: Labelling::default(), now: Instant::now() };
        rig.labelling.configure([("owners".into(), vec!["cont*".into()])].into(), rig.now);
        rig
    }

    fn label(&self, live: &[Arc<Workload>], team: &str) {
        let labels_of = |_| vec![("team".to_owned(), team.to_owned())];
        let update = Update { live, ended: Vec::new(), has_changes: true, labels_of: &labels_of };
        self.labelling.update("owners", &update, self.now);
    }

    fn report(&self, set: &Arc<MetricSet>, live: &[Arc<Workload>], failing: &[String]) -> String {
        let mut sets = [("containers".to_owned(), set.clone())];
        self.labelling.apply(&mut sets, live, failing, self.now);
        let series = sets[0].1.families.iter().flat_map(Samples::iter);
        series.map(|(labels, values)| format!("{{{}}} {};", labels.text(), values[0])).collect()
    }
}

#[test]
fn a_series_own_label_wins_and_two_that_become_one_are_given_once() {
    let (rig, live) = (Rig::new(), [workload(1, "/a", None)]);
    rig.label(&live, "ml");
    let set = set(&[
        &[("id", "/a")],
        &[("id", "/a"), ("team", "ml")],
        &[("id", "/a"), ("team", "own")],
        &[("__id", "/a"), ("gpu", "0")],
        &[("id", "/other")],
    ]);
    let expected =
        r#"{id="/a",team="ml"} 0;{id="/a",team="own"} 2;{gpu="0",team="ml"} 3;{id="/other"} 4;"#;
    assert_eq!(rig.report(&set, &live, &[]), expected);
    rig.label(&live, "web");
    assert!(rig.report(&set, &live, &[]).starts_with(r#"{id="/a",team="web"} 0;"#));
}

#[test]
fn a_new_workloads_series_wait_only_for_a_labeller_that_is_working() {
    let (mut rig, set) = (Rig::new(), set(&[&[("id", "/a")]]));
    let (bare, named) = ([workload(1, "/a", None)], [workload(1, "/a", Some("web"))]);
    assert_eq!(rig.report(&set, &bare, &[]), "");
    assert_eq!(rig.report(&set, &bare, &["owners".into()]), r#"{id="/a"} 0;"#);
    rig.label(&bare, "none");
    assert_eq!(rig.report(&set, &named, &[]), "");
    rig.now += MAX_WAIT + Duration::from_secs(1);
    assert_eq!(rig.report(&set, &named, &[]), r#"{id="/a",team="none"} 0;"#);
}

#[test]
fn labels_outlast_their_workload_and_go_with_their_plugin() {
    let (rig, set) = (Rig::new(), set(&[&[("id", "/a")]]));
    rig.label(&[workload(1, "/a", None)], "ml");
    rig.label(&[], "ml");
    assert_eq!(rig.report(&set, &[], &[]), r#"{id="/a",team="ml"} 0;"#);
    rig.labelling.forget("owners");
    assert_eq!(rig.report(&set, &[workload(2, "/a", None)], &[]), r#"{id="/a"} 0;"#);
}

#[test]
fn nothing_is_merged_again_until_a_workload_changes() {
    let (rig, live, set) = (Rig::new(), [workload(1, "/a", None)], set(&[&[("id", "/a")]]));
    let merged = || {
        rig.label(&live, "ml");
        let mut sets = [("containers".to_owned(), set.clone()), ("gpu".to_owned(), set.clone())];
        rig.labelling.apply(&mut sets, &live, &[], rig.now);
        assert!(Arc::ptr_eq(&sets[1].1, &set));
        sets[0].1.families[0].labels().clone()
    };
    assert!(Arc::ptr_eq(&merged(), &merged()));
}
