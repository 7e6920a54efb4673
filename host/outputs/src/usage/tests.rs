//! The views of made-up timelines, for the cases that a real machine seldom gives.

use std::sync::Arc;

use gaugelet_model::metrics::{Family, Kind, LabelSet, MetricSet, Samples};
use gaugelet_model::report::Ending;
use gaugelet_model::snapshot::Workload;

use super::figures::{
    LIMIT_OOMS, LIMIT_REACHED, MACHINE_MEMORY, MEMORY, MEMORY_LIMIT, MEMORY_PEAK,
};
use super::{Collected, EventKind, Listing, TimelineBuilder, Usage};

const START: f64 = 1_700_000_000.0;
const MIB: f64 = 1_048_576.0;

type Given<'a> = (&'a Arc<Workload>, &'a [(&'a str, f64)]);

/// Its `uid` is `uN`. Times in `more` count from `START`.
fn workload(id: u64, kind: &str, path: &str, more: &[(&str, &str)]) -> Arc<Workload> {
    let uid = format!("u{id}");
    let own = [("uid", uid.as_str()), ("kind", kind), ("path", path)];
    let attributes = own.iter().chain(more).map(|(name, value)| match name.ends_with("_at") {
        true => (name.to_string(), (START + value.parse::<f64>().unwrap()).to_string()),
        false => (name.to_string(), value.to_string()),
    });
    Arc::new(Workload { id, attributes: attributes.collect() })
}

fn collected(seconds: f64, live: &[Given], ended: &[Given]) -> Collected {
    let mut set = MetricSet::default();
    for (workload, figures) in live.iter().chain(ended) {
        for (name, value) in *figures {
            let name = format!("summary_now_{name}");
            let mut samples =
                Samples::new(Family { name, help: String::new(), kind: Kind::Gauge }.into());
            let labels = LabelSet::new(&[("workload", workload.id.to_string())]).unwrap();
            samples.push(&labels.into(), &[*value]).unwrap();
            set.families.push(samples);
        }
    }
    let time = START + seconds;
    let ending =
        |(one, _): &Given| Ending { workload: Arc::clone(one), unix_nanos: (time * 1e9) as u64 };
    let workloads = live.iter().map(|(one, _)| Arc::clone(one)).collect();
    Collected {
        time,
        workloads,
        endings: ended.iter().map(ending).collect(),
        set: Some(set.into()),
    }
}

fn usage(max_samples: usize, collections: impl IntoIterator<Item = Collected>) -> Usage {
    let mut builder = TimelineBuilder::new(max_samples);
    collections.into_iter().for_each(|one| builder.add(&one));
    Usage::of_recording(String::new(), builder.finish())
}

/// Why `/pod/app` was killed, given the figures of it and of `/pod` after the kill.
fn why(is_final: &str, own: &[(&str, f64)], above: Option<&[(&str, f64)]>) -> String {
    let (root, pod) = (workload(1, "root", "/", &[]), workload(2, "pod", "/pod", &[]));
    let app = workload(3, "container", "/pod/app", &[]);
    let exit = [("ended_at", "25"), ("final", is_final), ("exit.reason", "oom")];
    let ended = workload(3, "container", "/pod/app", &exit);
    let mut others: Vec<Given> = vec![(&root, &[(MEMORY, MIB), (MACHINE_MEMORY, 4096.0 * MIB)])];
    let mut collections = Vec::new();
    for (seconds, mebibytes) in [(0.0, 4.0), (10.0, 12.0), (20.0, 28.0)] {
        let figures = [(MEMORY, mebibytes * MIB), (MEMORY_LIMIT, 64.0 * MIB)];
        collections.push(collected(seconds, &[others[0], (&app, &figures)], &[]));
    }
    others.extend(above.map(|figures| (&pod, figures)));
    collections[2].workloads.extend(above.map(|_| pod.clone()));
    collections.push(collected(30.0, &others, &[(&ended, own)]));
    usage(1000, collections).detail("u3", None, None).unwrap().oom.unwrap().text
}

#[test]
fn the_limit_of_an_oom_kill_is_named_only_on_evidence() {
    let limit = (MEMORY_LIMIT, 64.0 * MIB);
    let at_limit = [limit, (MEMORY_PEAK, 64.0 * MIB), (LIMIT_REACHED, 1.0)];
    let below = [limit, (MEMORY_PEAK, 40.0 * MIB), (LIMIT_REACHED, 0.0)];
    let filled_by_cache =
        [limit, (MEMORY_PEAK, 64.0 * MIB), (LIMIT_REACHED, 1.0), (LIMIT_OOMS, 0.0)];
    let full_pod = [(MEMORY_LIMIT, 48.0 * MIB), (LIMIT_REACHED, 1.0), (LIMIT_OOMS, 1.0)];
    let free_pod = [(MEMORY, MIB)];
    let unknown =
        "Its own memory limit was 64.0 MiB, but no reading shows which limit was reached.";
    for (text, expected) in [
        (
            why("true", &at_limit, Some(&free_pod)),
            "after it reached its own memory limit of 64.0 MiB.",
        ),
        (
            why("true", &below, Some(&full_pod)),
            "the cgroup /pod above it reached its limit of 48.0 MiB.",
        ),
        (why("true", &filled_by_cache, Some(&full_pod)), "the cgroup /pod above it"),
        (why("true", &below, Some(&free_pod)), "which leaves the machine's memory of 4.0 GiB."),
        // A filter hides the pod, or the last reading is from before the kill.
        (why("true", &below, None), unknown),
        (why("false", &below, Some(&free_pod)), unknown),
        (why("true", &at_limit, None), "grew from 4.0 MiB to 28.0 MiB in 20 s, until 5.0 s before"),
        (why("true", &below, None), "the kernel's peak was 40.0 MiB."),
    ] {
        assert!(text.contains(expected), "no `{expected}` in `{text}`");
    }
    assert!(!why("false", &below, None).contains("peak"));
}

#[test]
fn a_gap_has_no_figures_no_line_and_no_rate_across_it() {
    let unit = workload(1, "unit", "/a", &[]);
    let figures = [(MEMORY, MIB), ("cpus", 0.5)];
    let times = [0.0, 10.0, 20.0, 30.0, 630.0, 640.0, 650.0];
    let usage = usage(1000, times.map(|time| collected(time, &[(&unit, &figures)], &[])));
    assert_eq!(usage.view(Some(START + 29.0)).moment.time, START + 20.0);
    let within = usage.view(Some(START + 300.0));
    assert!(within.workloads.is_empty() && within.error.unwrap().contains("nothing was recorded"));

    let detail = usage.detail("u1", None, Some(650.0)).unwrap();
    assert_eq!(detail.gaps, [[START + 30.0, START + 630.0]]);
    let lengths = |figure| Vec::from_iter(detail.series.stretches(figure).iter().map(Vec::len));
    assert_eq!([lengths(MEMORY), lengths("cpus")], [[4, 3], [4, 2]]);
}

#[test]
fn runs_share_a_row_and_a_view_and_a_kill_comes_first_in_a_crowd() {
    let run = |id, more: &[_]| {
        workload(id, "container", &format!("/{id}"), &[&[("container.name", "zed")], more].concat())
    };
    let killed = run(1, &[("started_at", "1"), ("ended_at", "4"), ("exit.reason", "oom")]);
    let successor = run(2, &[("started_at", "5"), ("container.restarts", "1")]);
    let crowd: Vec<_> = (10..400).map(|id| workload(id, "unit", &format!("/{id}"), &[])).collect();
    let given: Vec<Given> = crowd.iter().map(|one| (one, &[("cpus", 1.0)][..])).collect();
    let live = [&given[..200], &[(&successor, &[])]].concat();
    let ended = [&given[200..], &[(&killed, &[])]].concat();
    let usage = usage(10_000, [collected(10.0, &live, &ended), collected(20.0, &live, &[])]);

    let view = usage.view(None);
    let mut listing = Listing::default();
    listing.sort_by("cpu");
    let rows = listing.choose_for_screen(&view);
    assert_eq!((rows.len(), &*rows[0].uid), (391, "u2"));
    assert_eq!(rows[0].words(), ["OOM:1", "restarts:1"]);
    assert_eq!(rows.iter().position(|row| row.status.ended), Some(201));
    let detail = usage.detail("u1", None, None).unwrap();
    let kinds: Vec<_> = detail.events.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [EventKind::Start, EventKind::OomKill, EventKind::End, EventKind::Restart]);
}

#[test]
fn a_link_to_an_old_run_of_a_crash_loop_shows_that_run() {
    let run = |id, started, ended| {
        let more = [("container.name", "zed"), ("started_at", started), ("ended_at", ended)];
        workload(id, "container", &format!("/{id}"), &more)
    };
    let (first, second) = (run(1, "1", "4"), run(2, "5", "200"));
    let collections = [
        collected(10.0, &[], &[(&first, &[])]),
        collected(210.0, &[], &[(&second, &[])]),
        collected(9000.0, &[], &[]),
    ];
    let shown = usage(1000, collections).detail("u1", None, None).unwrap().workload;
    assert_eq!((&*shown.uid, shown.status.ended_at), ("u1", Some(START + 4.0)));
}

#[test]
fn a_long_recording_is_thinned_evenly_and_keeps_its_end() {
    let unit = workload(1, "unit", "/a", &[]);
    let times = (0..=1001).map(f64::from);
    let usage = usage(100, times.map(|time| collected(time, &[(&unit, &[(MEMORY, time)])], &[])));
    let detail = usage.detail("u1", None, Some(1001.0)).unwrap();
    let [points] = &detail.series.stretches(MEMORY)[..] else { panic!("it has a gap") };
    assert!((50..=100).contains(&points.len()), "{}", points.len());
    assert!(points.windows(2).all(|pair| pair[1].1 - pair[0].1 <= 32.0), "{points:?}");
    assert_eq!(points.last(), Some(&(START + 1001.0, 1001.0)));
}
