//! Sensors: <https://docs.kernel.org/hwmon/sysfs-interface.html>

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Directory, Files, number};
use crate::metrics::Metrics;

const KINDS: [&str; 11] =
    ["cpu", "curr", "energy", "fan", "freq", "humidity", "in", "intrusion", "power", "pwm", "temp"];
/// Old drivers keep their sensors among the device's own files, so only these are looked for there.
const IN_DEVICE: &str =
    "{temp*_*,fan*_*,pwm*,in*_input,in*_min,in*_max,power*_input,power*_average}";

pub fn hwmon(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let own = Files::new(setup, &format!("/sys/class/hwmon/*/{{name,{}*}}", KINDS.join("*,")))?;
    let of_devices = Files::new(setup, &format!("/sys/class/hwmon/*/device/{IN_DEVICE}"))?;
    let link = setup.reading::<str>("file:/sys/class/hwmon/*", "#link")?;
    let device_link = setup.reading::<str>("file:/sys/class/hwmon/*/device", "#link")?;
    Ok(Box::new(move |snapshot, metrics| {
        let (mut own, mut of_devices) =
            (own.directories(snapshot), of_devices.directories(snapshot));
        let mut chips = Vec::new();
        for row in snapshot.machine().rows(&link) {
            let mut files = of_devices.remove(row.key()).unwrap_or_default();
            files.0.extend(own.remove(row.key()).unwrap_or_default().0);
            let of_device = row
                .get(&device_link)
                .and_then(|device| device_name(row.get(&link).unwrap_or(row.key()), device));
            let of_name = Some(clean(files.text("name"))).filter(|name| !name.is_empty());
            chips.push((
                of_device.or(of_name).unwrap_or_else(|| row.key().to_owned()),
                row.key(),
                files,
            ));
        }
        for (chip, directory, files) in &chips {
            // Chips of one device are told apart by their names, or else by their directories.
            let name = clean(files.text("name"));
            let of_device: Vec<_> = chips.iter().filter(|(other, ..)| other == chip).collect();
            let namesakes =
                of_device.iter().filter(|(.., other)| clean(other.text("name")) == name).count();
            let chip = match (of_device.len(), namesakes) {
                (1, _) => chip.clone(),
                (_, 1) if !name.is_empty() => format!("{chip}_{name}"),
                _ => format!("{chip}_{directory}"),
            };
            let has_name = (!name.is_empty()).then_some(1.0);
            metrics.gauge(
                "hwmon_chip_names",
                "Always 1, with the driver's name for the chip.",
                &[("chip", &chip), ("chip_name", &name)],
                has_name,
            );
            for file in files.0.keys() {
                report(&chip, file, files, metrics);
            }
        }
        chips.first().map(drop)
    }))
}

/// The last two names of the device's real path, such as `platform_coretemp_0`.
fn device_name(chip_link: &str, device_link: &str) -> Option<String> {
    let mut path = vec!["class", "hwmon"];
    for name in chip_link.split('/').chain(device_link.split('/')) {
        match name {
            "" | "." => {}
            ".." => _ = path.pop(),
            name => path.push(name),
        }
    }
    let [parent, name] = path.last_chunk()?;
    Some(format!("{}_{}", clean(parent), clean(name)))
}

fn clean(name: &str) -> String {
    let name =
        name.to_lowercase().replace(|one: char| !one.is_ascii_alphanumeric() && one != ':', "_");
    name.trim_matches('_').to_owned()
}

/// Reports one file, such as `temp1_crit`.
fn report(chip: &str, file: &str, files: &Directory<'_>, metrics: &mut Metrics<'_>) -> Option<()> {
    let (mut sensor, property) = file.split_once('_').unwrap_or((file, ""));
    let kind = sensor.trim_end_matches(|last: char| last.is_ascii_digit());
    if kind == sensor || !KINDS.contains(&kind) {
        return None;
    }
    if property == "label" {
        let labels = [("chip", chip), ("sensor", sensor), ("label", files.text(file))];
        metrics.gauge(
            "hwmon_sensor_label",
            "Always 1, with the driver's name for the sensor.",
            &labels,
            1.0,
        );
        return Some(());
    }
    let (unit, per_unit) = unit_of(kind, property);
    let name = match property {
        "" => format!("hwmon_{kind}{unit}"),
        "input" if !files.0.contains_key(sensor) => format!("hwmon_{kind}{unit}"),
        _ => format!("hwmon_{kind}_{}{unit}", clean(property)),
    };
    let clock = (kind == "freq").then(|| clean(files.text(&format!("{sensor}_label"))));
    sensor = clock.as_deref().filter(|label| !label.is_empty()).unwrap_or(sensor);
    let value = number(files.text(file))? / per_unit;
    metrics.by_name(
        &name,
        "A reading or a setting of a sensor.",
        &[("chip", chip), ("sensor", sensor)],
        value,
    );
    Some(())
}

/// The end of a family's name, and how many of the kernel's units make one of the family's.
fn unit_of(kind: &str, property: &str) -> (&'static str, f64) {
    match (kind, property) {
        (_, "fault" | "alarm") | ("temp", "type") => ("", 1.0),
        (_, "beep") => ("_enabled", 1.0),
        ("in" | "cpu", _) => ("_volts", 1e3),
        ("temp", _) => ("_celsius", 1e3),
        ("curr", _) => ("_amps", 1e3),
        ("energy", _) => ("_joule_total", 1e6),
        ("power", "accuracy") | ("humidity", _) => ("", 1e6),
        ("power", _) if property.starts_with("average_interval") => ("_seconds", 1e3),
        ("power", _) => ("_watt", 1e6),
        ("fan", "input" | "min" | "max" | "target") => ("_rpm", 1.0),
        ("freq", "input") => ("_freq_mhz", 1e6),
        _ => ("", 1.0),
    }
}
