//! The DLTS dialect's InfiniBand and IPoIB families. A job's figures are the whole host's, as upstream's are.

use std::collections::BTreeMap;

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Row, Setup, Snapshot};

use crate::roles::Container;

const PORTS: &str = "network:infiniband";
const INTERFACES: &str = "network:interfaces";
/// A port counts its data in words of four bytes.
const WORD_BYTES: f64 = 4.0;

pub struct Infiniband {
    port_up: Family,
    link_layer: Reading<str>,
    rate: Reading<str>,
    state: Reading<str>,
    physical_state: Reading<str>,
    port_words: [(Family, Reading<f64>); 2],
    ipoib_up: Family,
    operstate: Reading<str>,
    ipoib_bytes: [(Family, Reading<f64>); 2],
}

impl Infiniband {
    pub fn new(setup: &mut Setup) -> Result<Infiniband> {
        let mut counters = |kind: &str, table, keys: [&str; 2]| -> Result<_> {
            let mut one = |direction: &str, key| -> Result<_> {
                let help =
                    format!("Bytes that the whole host has moved in this direction over {kind}.");
                Ok((
                    setup.counter(&format!("task_{kind}_{direction}_bytes_total"), &help)?,
                    setup.reading(table, key)?,
                ))
            };
            Ok([one("receive", keys[0])?, one("transmit", keys[1])?])
        };
        Ok(Infiniband {
            port_words: counters("infiniband", PORTS, ["port_rcv_data", "port_xmit_data"])?,
            ipoib_bytes: counters("ipoib", INTERFACES, ["rx_bytes", "tx_bytes"])?,
            port_up: setup.gauge("infiniband_up", "1 if the port is active and its link is up.")?,
            link_layer: setup.reading(PORTS, "link_layer")?,
            rate: setup.reading(PORTS, "rate")?,
            state: setup.reading(PORTS, "state")?,
            physical_state: setup.reading(PORTS, "phys_state")?,
            ipoib_up: setup.gauge("ipoib_up", "1 if the interface is up.")?,
            operstate: setup.reading(INTERFACES, "operstate")?,
        })
    }

    pub fn report(
        &self,
        snapshot: &Snapshot,
        containers: &[Container<'_>],
        no_labels: &Labels,
        output: &mut Output,
    ) {
        let on_host = containers
            .iter()
            .filter(|container| container.role.is_job && is_on_hosts_network(container));
        let jobs: BTreeMap<_, _> = on_host.map(|job| (&job.role.key, &job.role.labels)).collect();
        let mut report = |row: Row<'_>,
                          about: &[(&str, &str)],
                          up: (Family, Option<bool>),
                          counters: &[(Family, Reading<f64>)],
                          unit: f64| {
            output.set(up.0, &no_labels.with(about), up.1.map(f64::from));
            for (labels, (family, reading)) in jobs
                .values()
                .flat_map(|labels| counters.iter().map(move |counter| (labels, counter)))
            {
                output.set(
                    *family,
                    &labels.with(about),
                    row.get(reading).map(|count| count * unit),
                );
            }
        };

        for row in snapshot.machine().rows(&self.state) {
            let (device, port) = row.key().split_once('/').unwrap_or_default();
            // The files read like `4: ACTIVE`.
            let [state, physical] = [&self.state, &self.physical_state]
                .map(|reading| Some(row.get(reading)?.split_once(':')?.1.trim()));
            let about = [
                ("device", Some(device)),
                ("port", Some(port)),
                ("link_layer", row.get(&self.link_layer)),
                ("rate", row.get(&self.rate)),
                ("state", state),
                ("phys_state", physical),
            ];
            let is_up = state.zip(physical).map(|states| states == ("ACTIVE", "LinkUp"));
            report(
                row,
                &about.map(|(label, value)| (label, value.unwrap_or_default())),
                (self.port_up, is_up),
                &self.port_words,
                WORD_BYTES,
            );
        }
        let interfaces = snapshot
            .workloads()
            .filter(|workload| workload.is_root())
            .flat_map(|root| root.rows(&self.operstate));
        for row in interfaces.filter(|row| {
            row.key().strip_prefix("ib").is_some_and(|number| number.parse::<u32>().is_ok())
        }) {
            let state = row.get(&self.operstate).map(str::to_ascii_uppercase);
            let about = [("device", row.key()), ("state", state.as_deref().unwrap_or_default())];
            report(
                row,
                &about,
                (self.ipoib_up, state.as_ref().map(|state| state == "UP")),
                &self.ipoib_bytes,
                1.0,
            );
        }
    }
}

fn is_on_hosts_network(job: &Container<'_>) -> bool {
    let says = |attribute, value| job.workload.attribute(attribute) == Some(value);
    says("network.host", "true")
        || says("env.DLWS_HOST_NETWORK", "enable")
        || says("env.DLTS_HOST_NETWORK", "enable")
}
