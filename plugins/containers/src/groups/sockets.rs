//! Sockets by state, under the one workload that the host reports each namespace for.

use gaugelet_sdk::{Result, Setup};

use super::Group;

/// The host's key, and cAdvisor's name for the state.
const TCP_STATES: [(&str, &str); 11] = [
    ("established", "established"),
    ("syn_sent", "synsent"),
    ("syn_recv", "synrecv"),
    ("fin_wait1", "finwait1"),
    ("fin_wait2", "finwait2"),
    ("time_wait", "timewait"),
    ("close", "close"),
    ("close_wait", "closewait"),
    ("last_ack", "lastack"),
    ("listen", "listen"),
    ("closing", "closing"),
];
const UDP_STATES: [(&str, &str); 4] = [
    ("sockets", "listen"),
    ("drops", "dropped"),
    ("rx_queue", "rxqueued"),
    ("tx_queue", "txqueued"),
];

pub fn tcp(setup: &mut Setup) -> Result<Group> {
    by_state(setup, "tcp", "TCP sockets in each state.", &TCP_STATES)
}

pub fn udp(setup: &mut Setup) -> Result<Group> {
    by_state(
        setup,
        "udp",
        "UDP sockets, the packets that they dropped, and the bytes in their queues.",
        &UDP_STATES,
    )
}

fn by_state(
    setup: &mut Setup,
    protocol: &str,
    help: &str,
    states: &[(&str, &'static str)],
) -> Result<Group> {
    let families = [
        ("4", setup.gauge(&format!("container_network_{protocol}_usage_total"), help)?),
        ("6", setup.gauge(&format!("container_network_{protocol}6_usage_total"), help)?),
    ];
    let (table, label) = (format!("network:{protocol}"), format!("{protocol}_state"));
    let counts = states.iter().map(|(key, state)| Ok((*state, setup.reading::<f64>(&table, key)?)));
    let counts: Vec<_> = counts.collect::<Result<_>>()?;
    Ok(Box::new(move |_, workload, labels, output| {
        for (state, count) in &counts {
            for (version, family) in families {
                if let Some(count) = workload.row(version).get(count) {
                    output.set(family, &labels.with(&[(&label, state)]), count);
                }
            }
        }
    }))
}
