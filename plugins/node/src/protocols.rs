//! The network protocols' counters, and their sockets.

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, hexadecimal, number};
use crate::matcher::Matcher;
use crate::metrics::Type;

#[rustfmt::skip]
const CONNTRACK_COLUMNS: [&str; 8] =
    ["found", "invalid", "ignore", "insert", "insert_failed", "drop", "early_drop", "search_restart"];

#[rustfmt::skip]
const TCP_KEYS: [&str; 13] = [
    "established", "syn_sent", "syn_recv", "fin_wait1", "fin_wait2", "time_wait", "close",
    "close_wait", "last_ack", "listen", "closing", "rx_queue", "tx_queue",
];

pub fn netstat(setup: &mut Setup, settings: &Settings) -> Result<Collect> {
    let values = setup.reading::<f64>("file:/proc/net/{netstat,snmp,snmp6}", "#value")?;
    let mut fields = Matcher::new("netstat_fields", &settings.netstat_fields)?;
    Ok(Box::new(move |snapshot, metrics| {
        // The keys are such as `snmp/Tcp.InSegs` and `snmp6/Icmp6InMsgs`.
        for row in snapshot.machine().rows(&values) {
            let Some((file, key)) = row.key().split_once('/') else { continue };
            let field =
                if file == "snmp6" { key.replacen('6', "6_", 1) } else { key.replace('.', "_") };
            if fields.matches(&field) {
                let help = "The protocol's counter of this name.";
                metrics.set(
                    Type::Untyped,
                    &format!("netstat_{field}"),
                    help,
                    &[],
                    row.get(&values),
                );
            }
        }
        snapshot.machine().rows(&values).next().map(drop)
    }))
}

pub fn sockstat(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let values = setup.reading::<f64>("file:/proc/net/{sockstat,sockstat6}", "#value")?;
    let page_size = setup.reading::<f64>("machine:info", "page_size")?;
    Ok(Box::new(move |snapshot, metrics| {
        let machine = snapshot.machine();
        // The keys are such as `sockstat/TCP.inuse`.
        for row in machine.rows(&values) {
            let Some((_, key)) = row.key().split_once('/') else { continue };
            let name = format!("sockstat_{}", key.replace('.', "_"));
            metrics.gauge(
                &name,
                "The protocol's sockets in this state, or its memory.",
                &[],
                row.get(&values),
            );
            if key.ends_with(".mem") {
                let bytes =
                    row.get(&values).zip(machine.get(&page_size)).map(|(pages, size)| pages * size);
                metrics.gauge(
                    &format!("{name}_bytes"),
                    "The protocol's memory in bytes.",
                    &[],
                    bytes,
                );
            }
        }
        machine.rows(&values).next().map(drop)
    }))
}

pub fn conntrack(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let table = Files::new(setup, "/proc/sys/net/netfilter/nf_conntrack_{count,max}")?;
    let by_cpu = Files::new(setup, "/proc/net/stat/nf_conntrack")?;
    Ok(Box::new(move |snapshot, metrics| {
        let entries = |file| number(table.get(snapshot, file)?);
        metrics.gauge(
            "nf_conntrack_entries",
            "Connections that are tracked.",
            &[],
            entries("nf_conntrack_count")?,
        );
        metrics.gauge(
            "nf_conntrack_entries_limit",
            "The most that can be.",
            &[],
            entries("nf_conntrack_max")?,
        );
        let (header, cpus) = by_cpu.text(snapshot)?.split_once('\n')?;
        let columns = header.split_ascii_whitespace().enumerate();
        for (index, column) in columns.filter(|(_, column)| CONNTRACK_COLUMNS.contains(column)) {
            let counts =
                cpus.lines().map(|line| hexadecimal(line.split_ascii_whitespace().nth(index)?));
            let help = "How often connection tracking has had this outcome.";
            metrics.gauge(
                &format!("nf_conntrack_stat_{column}"),
                help,
                &[],
                counts.sum::<Option<f64>>(),
            );
        }
        Some(())
    }))
}

pub fn udp_queues(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let queues = [
        ("rx", setup.reading::<f64>("machine:udp", "rx_queue")?),
        ("tx", setup.reading("machine:udp", "tx_queue")?),
    ];
    Ok(Box::new(move |snapshot, metrics| {
        let versions: Vec<_> = snapshot.machine().rows(&queues[0].1).collect();
        for version in &versions {
            for (queue, bytes) in &queues {
                let labels = [("ip", &*format!("v{}", version.key())), ("queue", queue)];
                metrics.gauge(
                    "udp_queues",
                    "Bytes in the queues of all UDP sockets.",
                    &labels,
                    version.get(bytes),
                );
            }
        }
        versions.first().map(drop)
    }))
}

pub fn tcpstat(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let readings = TCP_KEYS.iter().map(|key| setup.reading::<f64>("machine:tcp", key));
    let readings: Vec<_> = readings.collect::<Result<_>>()?;
    Ok(Box::new(move |snapshot, metrics| {
        let versions: Vec<_> = snapshot.machine().rows(&readings[0]).collect();
        versions.first()?;
        for (key, reading) in TCP_KEYS.into_iter().zip(&readings) {
            let total: Option<f64> = versions.iter().map(|version| version.get(reading)).sum();
            let state = key.replace("_queue", "_queued_bytes");
            metrics.gauge(
                "tcp_connection_states",
                "TCP sockets in each state, and the bytes in their queues.",
                &[("state", &state)],
                total?,
            );
        }
        Some(())
    }))
}
