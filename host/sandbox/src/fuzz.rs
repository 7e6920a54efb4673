//! The body of this crate's target in `tests/fuzz`.

use crate::package::Package;

pub fn plugin_files(data: &[u8]) {
    _ = Package::new(data.to_vec(), "fuzz".to_owned());
}
