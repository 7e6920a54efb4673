//! The `labelling` interface, which refuses what the real host refuses.

use gaugelet_manifest::names::{MAX_WORKLOAD_LABEL_BYTES, check_workload_label};

use super::{Inner, with};

pub fn declare_label(name: &str) -> Result<u32, String> {
    with(|Inner { instance, .. }| {
        check_workload_label(name, &instance.label_names)?;
        instance.label_names.push(name.to_owned());
        Ok(instance.label_names.len() as u32 - 1)
    })
}

pub fn set_label(workload: u64, label: u32, value: &str) {
    with(|Inner { instance, .. }| {
        assert!(instance.told.contains_key(&workload), "only a workload can have a label");
        let name = instance.label_names[label as usize].clone();
        let value = &value[..value.floor_char_boundary(MAX_WORKLOAD_LABEL_BYTES)];
        instance.labels.insert((workload, name), value.to_owned());
    });
}
