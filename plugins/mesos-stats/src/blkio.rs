//! `blkio_statistics`, which Mesos has on cgroup v1 only.

use gaugelet_sdk::block_io::{BlockIo, Operation};
use gaugelet_sdk::{Family, Labels, Output, Result, Setup, Workload};
use serde_json::{Value as Json, json};

pub struct Blkio {
    io: BlockIo,
    serviced: Family,
    service_bytes: Family,
}

pub struct DeviceCounters {
    numbers: (u64, u64),
    serviced: Counters,
    service_bytes: Counters,
}

type Counters = Vec<(Operation, u64)>;

impl Blkio {
    pub fn new(setup: &mut Setup) -> Result<Blkio> {
        Ok(Blkio {
            io: BlockIo::new(setup)?,
            serviced: setup.counter("mesos_blkio_io_serviced_total", "Block I/O requests.")?,
            service_bytes: setup
                .counter("mesos_blkio_io_service_bytes_total", "Block I/O bytes.")?,
        })
    }

    /// Reports a container's counters as metrics, and returns them for the routes.
    pub fn report(
        &self,
        workload: Workload<'_>,
        labels: &Labels,
        output: &mut Output,
    ) -> Vec<DeviceCounters> {
        let on_v1 =
            self.io.devices(workload).filter(|device| device.bytes(Operation::Total).is_some());
        let devices = on_v1.filter_map(|device| {
            let mut report = |family, read: &dyn Fn(Operation) -> Option<u64>| {
                let counters: Counters = Operation::ALL
                    .iter()
                    .filter_map(|operation| Some((*operation, read(*operation)?)))
                    .collect();
                for (operation, value) in &counters {
                    output.set(
                        family,
                        &labels.with(&[("device", device.row().key()), ("op", &name(*operation))]),
                        *value as f64,
                    );
                }
                counters
            };
            let (major, minor) = device.numbers();
            Some(DeviceCounters {
                numbers: (major.parse().ok()?, minor.parse().ok()?),
                serviced: report(self.serviced, &|operation| device.operations(operation)),
                service_bytes: report(self.service_bytes, &|operation| device.bytes(operation)),
            })
        });
        devices.collect()
    }
}

fn name(operation: Operation) -> String {
    operation.name().to_ascii_uppercase()
}

pub fn as_json(devices: &[DeviceCounters]) -> Json {
    let list = |counters: &[(Operation, u64)]| -> Json {
        counters
            .iter()
            .map(|(operation, value)| json!({"op": name(*operation), "value": value}))
            .collect()
    };
    let total = |of: fn(&DeviceCounters) -> &Counters| {
        let totals =
            devices.iter().flat_map(of).filter(|(operation, _)| *operation == Operation::Total);
        list(
            totals
                .map(|(_, value)| *value)
                .reduce(u64::saturating_add)
                .map(|sum| (Operation::Total, sum))
                .as_slice(),
        )
    };
    let each = devices.iter().map(|device| {
        json!({
            "device": {"major_number": device.numbers.0, "minor_number": device.numbers.1},
            "io_serviced": list(&device.serviced),
            "io_service_bytes": list(&device.service_bytes),
        })
    });
    let all = json!({"io_serviced": total(|device| &device.serviced), "io_service_bytes": total(|device| &device.service_bytes)});
    json!({"throttling": each.chain([all]).collect::<Json>()})
}
