//! The board's identity, memory errors, heat and power.

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, number};

#[rustfmt::skip]
const DMI: [&str; 20] = [
    "bios_date", "bios_release", "bios_vendor", "bios_version", "board_asset_tag", "board_name",
    "board_serial", "board_vendor", "board_version", "chassis_asset_tag", "chassis_serial",
    "chassis_vendor", "chassis_version", "product_family", "product_name", "product_serial",
    "product_sku", "product_uuid", "product_version", "sys_vendor",
];

/// A power supply's file, its family, and how many of its units make one of the family's.
const SUPPLY_FIGURES: [(&str, &str, f64); 18] = [
    ("online", "online", 1.0),
    ("present", "present", 1.0),
    ("capacity", "capacity", 1.0),
    ("cycle_count", "cyclecount", 1.0),
    ("charge_now", "charge_ampere", 1e6),
    ("charge_full", "charge_full", 1e6),
    ("charge_full_design", "charge_full_design", 1e6),
    ("current_now", "current_ampere", 1e6),
    ("current_max", "current_max", 1e6),
    ("energy_now", "energy_watthour", 1e6),
    ("energy_full", "energy_full", 1e6),
    ("energy_full_design", "energy_full_design", 1e6),
    ("power_now", "power_watt", 1e6),
    ("temp", "temp_celsius", 10.0),
    ("voltage_now", "voltage_volt", 1e6),
    ("voltage_max", "voltage_max", 1e6),
    ("voltage_min", "voltage_min", 1e6),
    ("voltage_min_design", "voltage_min_design", 1e6),
];
#[rustfmt::skip]
const SUPPLY_INFO: [&str; 11] = [
    "capacity_level", "charge_type", "health", "manufacturer", "model_name", "scope",
    "serial_number", "status", "technology", "type", "usb_type",
];

pub fn dmi(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let files = Files::new(setup, "/sys/class/dmi/id/{bios,board,chassis,product,sys}_*")?;
    Ok(Box::new(move |snapshot, metrics| {
        let files = files.directories(snapshot).remove("")?;
        let labels = DMI.map(|file| {
            (if file == "sys_vendor" { "system_vendor" } else { file }, files.text(file))
        });
        metrics.gauge(
            "dmi_info",
            "Always 1, with what the firmware says of the machine.",
            &labels,
            1.0,
        );
        Some(())
    }))
}

pub fn edac(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let controllers = Files::new(setup, "/sys/devices/system/edac/mc/mc*/*_count")?;
    let rows = Files::new(setup, "/sys/devices/system/edac/mc/mc*/csrow*/{ce,ue}_count")?;
    Ok(Box::new(move |snapshot, metrics| {
        let (controllers, rows) = (controllers.directories(snapshot), rows.directories(snapshot));
        for (short, kind) in [("ce", "correctable"), ("ue", "uncorrectable")] {
            let (of_all, of_row) =
                (format!("edac_{kind}_errors_total"), format!("edac_csrow_{kind}_errors_total"));
            let (count, help) = (format!("{short}_count"), "Memory errors of this kind.");
            for (controller, files) in &controllers {
                let labels =
                    [("controller", controller.trim_start_matches("mc")), ("csrow", "unknown")];
                metrics.counter(&of_all, help, &labels[..1], files.number(&count));
                metrics.counter(
                    &of_row,
                    help,
                    &labels,
                    files.number(&format!("{short}_noinfo_count")),
                );
            }
            for (key, files) in &rows {
                let (controller, row) = key.trim_start_matches("mc").split_once("/csrow")?;
                metrics.counter(
                    &of_row,
                    help,
                    &[("controller", controller), ("csrow", row)],
                    files.number(&count),
                );
            }
        }
        Some(())
    }))
}

pub fn thermal_zones(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let files = Files::new(setup, "/sys/class/thermal/*/{type,temp,cur_state,max_state}")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (name, files) in files.directories(snapshot) {
            let kind = ("type", files.text("type"));
            if let Some(zone) = name.strip_prefix("thermal_zone") {
                let celsius = files.number("temp").map(|millis| millis / 1e3);
                metrics.gauge(
                    "thermal_zone_temp",
                    "The zone's temperature in Celsius.",
                    &[("zone", zone), kind],
                    celsius,
                );
            }
            if let Some(device) = name.strip_prefix("cooling_device") {
                let labels = [("name", device), kind];
                metrics.gauge(
                    "cooling_device_cur_state",
                    "How hard the device cools.",
                    &labels,
                    files.number("cur_state"),
                );
                metrics.gauge(
                    "cooling_device_max_state",
                    "How hard it can.",
                    &labels,
                    files.number("max_state"),
                );
            }
        }
        Some(())
    }))
}

pub fn power_supplies(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let mut files = |names: &[&str]| {
        Files::new(setup, &format!("/sys/class/power_supply/*/{{{}}}", names.join(",")))
    };
    let (figures, info) = (files(&SUPPLY_FIGURES.map(|(file, ..)| file))?, files(&SUPPLY_INFO)?);
    Ok(Box::new(move |snapshot, metrics| {
        for (supply, files) in figures.directories(snapshot) {
            for (file, name, per_unit) in SUPPLY_FIGURES {
                let value = files.number(file).map(|value| value / per_unit);
                metrics.gauge(
                    &format!("power_supply_{name}"),
                    "A figure of the power supply.",
                    &[("power_supply", supply)],
                    value,
                );
            }
        }
        for (supply, files) in info.directories(snapshot) {
            let mut labels = vec![("power_supply", supply)];
            labels.extend(SUPPLY_INFO.map(|file| (file, files.text(file))));
            metrics.gauge(
                "power_supply_info",
                "Always 1, with the supply's identity and state.",
                &labels,
                1.0,
            );
        }
        Some(())
    }))
}

/// <https://docs.kernel.org/power/powercap/powercap.html>
pub fn rapl(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let files = Files::new(setup, "/sys/class/powercap/*/{name,energy_uj}")?;
    Ok(Box::new(move |snapshot, metrics| {
        let zones = files.directories(snapshot);
        let mut earlier = Vec::new();
        for (zone, files) in zones.iter().filter(|(_, files)| !files.text("name").is_empty()) {
            // A package has its index in its name. The other zones of one name are numbered in order.
            let whole = files.text("name");
            let position = earlier.iter().filter(|name| **name == whole).count().to_string();
            earlier.push(whole);
            let numbered = whole.rsplit_once('-').filter(|(_, index)| number(index).is_some());
            let (name, index) = numbered.unwrap_or((whole, &position));
            let labels = [("index", index), ("path", &format!("/sys/class/powercap/{zone}"))];
            let name = format!("rapl_{}_joules_total", name.replace('-', "_"));
            metrics.counter(
                &name,
                "Energy that the zone has used. The counter wraps around.",
                &labels,
                files.number("energy_uj")? / 1e6,
            );
        }
        earlier.first().map(drop)
    }))
}
