//! The four `bpf(2)` commands that the counter needs. Every object is a descriptor, so the kernel
//! takes it down when this process ends, however it ends.
//! <https://docs.kernel.org/userspace-api/ebpf/syscall.html>
#![allow(unsafe_code, reason = "neither std nor rustix wraps bpf(2)")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const MAP_CREATE: u32 = 0;
const MAP_LOOKUP_ELEM: u32 = 1;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_PERCPU_CGROUP_STORAGE: u32 = 21;
const PROG_TYPE_CGROUP_SKB: u32 = 8;

/// The kernel's attach types.
#[derive(Clone, Copy)]
pub enum Direction {
    Ingress = 0,
    Egress = 1,
}

/// The counters in each CPU's copy of a cgroup's storage.
pub type Counters = [u64; 4];

// Each of the next four is the start of one member of `union bpf_attr` in `linux/bpf.h`. The kernel
// takes the fields that follow as zero. None has hidden padding, which the kernel would refuse.

#[repr(C)]
struct MapCreate {
    map_type: u32,
    key_size: u32,
    value_size: u32,
}

#[repr(C)]
struct MapLookup {
    map_fd: u32,
    padding: u32,
    key: u64,
    value: u64,
}

#[repr(C)]
#[derive(Default)]
struct ProgLoad {
    prog_type: u32,
    insn_cnt: u32,
    insns: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log_buf: u64,
    kern_version: u32,
    prog_flags: u32,
    prog_name: [u8; 16],
    prog_ifindex: u32,
    expected_attach_type: u32,
}

#[repr(C)]
struct LinkCreate {
    prog_fd: u32,
    target_fd: u32,
    attach_type: u32,
}

/// `struct bpf_cgroup_storage_key`
#[repr(C)]
struct StorageKey {
    cgroup_inode_id: u64,
    attach_type: u32,
    padding: u32,
}

/// # Safety
/// `attributes` must be those of `command`, and each address in them must be valid for it.
unsafe fn call<T>(command: u32, mut attributes: T) -> io::Result<i32> {
    // SAFETY: the buffer has the length given, and the caller vouches for the addresses in it.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
/// As for [`call`], and `command` must return a new descriptor.
unsafe fn create<T>(command: u32, attributes: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call, and nothing else owns the new descriptor.
    unsafe { call(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// Storage that the kernel makes for each cgroup that the program is attached to.
pub struct Storage {
    pub map: OwnedFd,
    /// A lookup writes one copy of the counters for each possible CPU.
    possible_cpus: usize,
}

impl Storage {
    pub fn new() -> io::Result<Storage> {
        let possible_cpus = possible_cpus()?;
        let attributes = MapCreate {
            map_type: MAP_TYPE_PERCPU_CGROUP_STORAGE,
            key_size: size_of::<StorageKey>() as u32,
            value_size: size_of::<Counters>() as u32,
        };
        // SAFETY: the attributes are this command's, and hold no address.
        let map = unsafe { create(MAP_CREATE, attributes) }?;
        Ok(Storage { map, possible_cpus })
    }

    /// The sum over all CPUs.
    pub fn read(&self, cgroup_id: u64, direction: Direction) -> io::Result<Counters> {
        let key =
            StorageKey { cgroup_inode_id: cgroup_id, attach_type: direction as u32, padding: 0 };
        let mut copies = vec![Counters::default(); self.possible_cpus];
        let attributes = MapLookup {
            map_fd: self.map.as_raw_fd() as u32,
            padding: 0,
            key: (&raw const key).expose_provenance() as u64,
            value: copies.as_mut_ptr().expose_provenance() as u64,
        };
        // SAFETY: the key has the map's key size, and `copies` holds a value for each possible CPU.
        unsafe { call(MAP_LOOKUP_ELEM, attributes) }?;
        Ok(std::array::from_fn(|index| {
            copies.iter().fold(0, |sum: u64, copy| sum.wrapping_add(copy[index]))
        }))
    }
}

/// Asks the running kernel, whatever `--root` says, because it sizes a buffer that this kernel fills.
fn possible_cpus() -> io::Result<usize> {
    let ranges = std::fs::read_to_string("/sys/devices/system/cpu/possible")?;
    match ranges.trim().rsplit([',', '-']).next().map(str::parse::<usize>) {
        Some(Ok(highest)) => Ok(highest + 1),
        _ => Err(io::Error::other("the number of possible CPUs is unknown")),
    }
}

pub fn load(instructions: &[[u8; 8]], direction: Direction) -> io::Result<OwnedFd> {
    let attributes = ProgLoad {
        prog_type: PROG_TYPE_CGROUP_SKB,
        insn_cnt: instructions.len() as u32,
        insns: instructions.as_ptr().expose_provenance() as u64,
        license: c"Apache-2.0".as_ptr().expose_provenance() as u64,
        prog_name: *b"gaugelet\0\0\0\0\0\0\0\0",
        expected_attach_type: direction as u32,
        ..ProgLoad::default()
    };
    // SAFETY: the attributes are this command's, and the kernel only reads through the two addresses.
    unsafe { create(PROG_LOAD, attributes) }
}

/// Attaches beside whatever is attached already, for as long as the descriptor is open.
pub fn link(
    program: BorrowedFd<'_>,
    cgroup: BorrowedFd<'_>,
    direction: Direction,
) -> io::Result<OwnedFd> {
    let attributes = LinkCreate {
        prog_fd: program.as_raw_fd() as u32,
        target_fd: cgroup.as_raw_fd() as u32,
        attach_type: direction as u32,
    };
    // SAFETY: the attributes are this command's, and hold no address.
    unsafe { create(LINK_CREATE, attributes) }
}
