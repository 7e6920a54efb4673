//! Network interfaces.

use std::collections::BTreeMap;

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, hexadecimal, number, numbers};
use crate::matcher::Matcher;

/// The columns of `/proc/net/dev`.
#[rustfmt::skip]
const COUNTERS: [&str; 16] = [
    "network_receive_bytes_total", "network_receive_packets_total", "network_receive_errs_total",
    "network_receive_drop_total", "network_receive_fifo_total", "network_receive_frame_total",
    "network_receive_compressed_total", "network_receive_multicast_total",
    "network_transmit_bytes_total", "network_transmit_packets_total", "network_transmit_errs_total",
    "network_transmit_drop_total", "network_transmit_fifo_total", "network_transmit_colls_total",
    "network_transmit_carrier_total", "network_transmit_compressed_total",
];

/// The files of an interface that are one number each, with their families.
const ATTRIBUTES: [(&str, &str); 16] = [
    ("addr_assign_type", "network_address_assign_type"),
    ("carrier", "network_carrier"),
    ("carrier_changes", "network_carrier_changes_total"),
    ("carrier_down_count", "network_carrier_down_changes_total"),
    ("carrier_up_count", "network_carrier_up_changes_total"),
    ("dev_id", "network_device_id"),
    ("dormant", "network_dormant"),
    ("flags", "network_flags"),
    ("ifindex", "network_iface_id"),
    ("iflink", "network_iface_link"),
    ("link_mode", "network_iface_link_mode"),
    ("mtu", "network_mtu_bytes"),
    ("name_assign_type", "network_name_assign_type"),
    ("netdev_group", "network_net_dev_group"),
    ("tx_queue_len", "network_transmit_queue_length"),
    ("type", "network_protocol_type"),
];
const INFO: [&str; 5] = ["address", "broadcast", "duplex", "ifalias", "operstate"];
const IFF_UP: u64 = 1;

/// The columns of `/proc/net/softnet_stat` that are reported.
const SOFTNET: [(usize, &str, &str); 7] = [
    (0, "softnet_processed_total", "Packets that the CPU has processed."),
    (1, "softnet_dropped_total", "Packets dropped because its queue was full."),
    (2, "softnet_times_squeezed_total", "Times that it had to stop with packets left."),
    (8, "softnet_cpu_collision_total", "Times that a device's lock was taken."),
    (9, "softnet_received_rps_total", "Times that another CPU woke it for packets."),
    (10, "softnet_flow_limit_count_total", "Times that a flow reached its limit."),
    (11, "softnet_backlog_len", "Packets in its queue."),
];
/// The column that has the CPU's number, since Linux 5.10.
const SOFTNET_CPU: usize = 12;

fn excluded(settings: &Settings) -> Result<Matcher> {
    Matcher::new("interface_exclude", &settings.interface_exclude)
}

pub fn netdev(setup: &mut Setup, settings: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/net/dev")?;
    let unhandled = Files::new(setup, "/sys/class/net/*/statistics/rx_nohandler")?;
    let mut excluded = excluded(settings)?;
    Ok(Box::new(move |snapshot, metrics| {
        let help = "A counter of the interface.";
        for (device, counters) in
            file.text(snapshot)?.lines().filter_map(|line| line.trim_start().rsplit_once(':'))
        {
            if !excluded.matches(device) {
                for (name, count) in COUNTERS.into_iter().zip(numbers(counters)) {
                    metrics.counter(name, help, &[("device", device)], count);
                }
            }
        }
        for (device, count) in
            unhandled.each(snapshot).filter(|(device, _)| !excluded.matches(device))
        {
            metrics.counter(
                "network_receive_nohandler_total",
                help,
                &[("device", device)],
                number(count),
            );
        }
        Some(())
    }))
}

pub fn netclass(setup: &mut Setup, settings: &Settings) -> Result<Collect> {
    let names: Vec<_> =
        ATTRIBUTES.iter().map(|(file, _)| *file).chain(INFO).chain(["speed"]).collect();
    let files = Files::new(setup, &format!("/sys/class/net/*/{{{}}}", names.join(",")))?;
    let mut excluded = excluded(settings)?;
    Ok(Box::new(move |snapshot, metrics| {
        for (device, files) in files.directories(snapshot) {
            if excluded.matches(device) {
                continue;
            }
            let labels = [("device", device)];
            for (file, name) in ATTRIBUTES {
                metrics.by_name(
                    name,
                    "An attribute of the interface in sysfs.",
                    &labels,
                    files.number(file),
                );
            }
            // The kernel gives -1 for a speed that it does not know.
            let megabits = files.number("speed").filter(|speed| *speed >= 0.0);
            metrics.gauge(
                "network_speed_bytes",
                "The link's speed, in bytes a second.",
                &labels,
                megabits.map(|speed| speed * 125_000.0),
            );
            let is_up = f64::from(files.text("operstate") == "up");
            metrics.gauge("network_up", "1 if the interface's state is up.", &labels, is_up);
            let admin_state = files
                .number("flags")
                .map_or("unknown", |flags| if flags as u64 & IFF_UP == 0 { "down" } else { "up" });
            let mut info = vec![labels[0], ("adminstate", admin_state)];
            info.extend(INFO.map(|file| (file, files.text(file))));
            metrics.gauge(
                "network_info",
                "Always 1, with the interface's addresses and state.",
                &info,
                1.0,
            );
        }
        files.each(snapshot).next().map(drop)
    }))
}

pub fn bonding(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let bonds = Files::new(setup, "/sys/class/net/*/bonding/slaves")?;
    let links = Files::new(setup, "/sys/class/net/*/{lower,slave}_*/bonding_slave/mii_status")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (master, slaves) in bonds.each(snapshot) {
            let is_up = |slave: &&str| {
                let keys = ["lower", "slave"].map(|word| format!("{master}/{word}_{slave}"));
                keys.iter().any(|key| links.get(snapshot, key) == Some("up"))
            };
            let (slaves, labels) = (slaves.split_ascii_whitespace(), [("master", master)]);
            metrics.gauge(
                "bonding_slaves",
                "The bond's interfaces.",
                &labels,
                slaves.clone().count() as f64,
            );
            metrics.gauge(
                "bonding_active",
                "Those whose link is up.",
                &labels,
                slaves.filter(is_up).count() as f64,
            );
        }
        bonds.each(snapshot).next().map(drop)
    }))
}

pub fn arp(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/net/arp")?;
    Ok(Box::new(move |snapshot, metrics| {
        let mut entries = BTreeMap::<&str, f64>::new();
        for line in file.text(snapshot)?.lines().skip(1) {
            *entries.entry(line.split_ascii_whitespace().next_back()?).or_default() += 1.0;
        }
        for (device, count) in entries {
            metrics.gauge(
                "arp_entries",
                "The interface's entries in the ARP table.",
                &[("device", device)],
                count,
            );
        }
        Some(())
    }))
}

pub fn softnet(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/net/softnet_stat")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (index, line) in file.text(snapshot)?.lines().enumerate() {
            let columns: Vec<_> =
                line.split_ascii_whitespace().map(hexadecimal).collect::<Option<_>>()?;
            let cpu = columns.get(SOFTNET_CPU).map_or(index, |cpu| *cpu as usize).to_string();
            for (column, name, help) in SOFTNET {
                metrics.by_name(name, help, &[("cpu", &cpu)], columns.get(column).copied());
            }
        }
        Some(())
    }))
}
