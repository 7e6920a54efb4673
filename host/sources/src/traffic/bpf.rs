//! The four `bpf(2)` commands that the counter needs. Every object is a descriptor, so the kernel
//! takes it down when this process ends, however it ends.
//! <https://docs.kernel.org/userspace-api/ebpf/syscall.html>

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

/// `union bpf_attr`, filled at the offsets that `linux/bpf.h` gives.
struct Attributes([u8; 128]);

impl Attributes {
    fn new(words: &[(usize, u32)], pointers: &[(usize, usize)]) -> Attributes {
        let mut bytes = [0; 128];
        words.iter().for_each(|(at, word)| bytes[*at..at + 4].copy_from_slice(&word.to_ne_bytes()));
        pointers.iter().for_each(|(at, address)| {
            bytes[*at..at + 8].copy_from_slice(&(*address as u64).to_ne_bytes())
        });
        Attributes(bytes)
    }

    /// # Safety
    /// Each pointer in it must be valid for what `command` does with it.
    #[allow(unsafe_code, reason = "neither std nor rustix wraps bpf(2)")]
    unsafe fn call(mut self, command: u32) -> io::Result<i32> {
        // SAFETY: the buffer has the length given, and the caller vouches for the pointers in it.
        let result =
            unsafe { libc::syscall(libc::SYS_bpf, command, self.0.as_mut_ptr(), self.0.len()) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
    }

    #[allow(unsafe_code, reason = "neither std nor rustix wraps bpf(2)")]
    fn create(self, command: u32) -> io::Result<OwnedFd> {
        // SAFETY: the creating commands only read through their pointers, which the kernel checks,
        // and each returns a new descriptor that nothing else owns.
        unsafe { self.call(command).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
    }
}

/// Storage that the kernel makes for each cgroup that the program is attached to.
pub struct Storage {
    pub map: OwnedFd,
    /// One copy for each possible CPU, which is what a lookup writes.
    copies: usize,
}

impl Storage {
    pub fn new() -> io::Result<Storage> {
        // Our own kernel's, whatever `--root` says: it sizes a buffer that this kernel fills.
        let possible = std::fs::read_to_string("/sys/devices/system/cpu/possible")?;
        let highest =
            possible.trim().rsplit([',', '-']).next().and_then(|last| last.parse::<usize>().ok());
        let copies =
            highest.ok_or_else(|| io::Error::other("the number of possible CPUs is unknown"))? + 1;
        let words =
            [(0, MAP_TYPE_PERCPU_CGROUP_STORAGE), (4, 16), (8, size_of::<Counters>() as u32)];
        Ok(Storage { map: Attributes::new(&words, &[]).create(MAP_CREATE)?, copies })
    }

    /// The sum over all CPUs.
    pub fn read(&self, cgroup_id: u64, direction: Direction) -> io::Result<Counters> {
        let mut key = [0u8; 16];
        key[..8].copy_from_slice(&cgroup_id.to_ne_bytes());
        key[8..12].copy_from_slice(&(direction as u32).to_ne_bytes());
        let mut copies = vec![Counters::default(); self.copies];
        let pointers =
            [(8, key.as_ptr().expose_provenance()), (16, copies.as_mut_ptr().expose_provenance())];
        let lookup = Attributes::new(&[(0, self.map.as_raw_fd() as u32)], &pointers);
        #[allow(unsafe_code, reason = "neither std nor rustix wraps bpf(2)")]
        // SAFETY: the key has the map's key size, and `copies` holds one value for each possible CPU.
        unsafe { lookup.call(MAP_LOOKUP_ELEM) }?;
        Ok(std::array::from_fn(|index| {
            copies.iter().fold(0, |sum: u64, copy| sum.wrapping_add(copy[index]))
        }))
    }
}

pub fn load(instructions: &[[u8; 8]], direction: Direction) -> io::Result<OwnedFd> {
    let words = [(0, PROG_TYPE_CGROUP_SKB), (4, instructions.len() as u32), (68, direction as u32)];
    let pointers = [
        (8, instructions.as_ptr().expose_provenance()),
        (16, c"Apache-2.0".as_ptr().expose_provenance()),
    ];
    let mut attributes = Attributes::new(&words, &pointers);
    attributes.0[48..56].copy_from_slice(b"gaugelet");
    attributes.create(PROG_LOAD)
}

/// Attaches beside whatever is attached already, for as long as the descriptor is open.
pub fn link(
    program: BorrowedFd<'_>,
    cgroup: BorrowedFd<'_>,
    direction: Direction,
) -> io::Result<OwnedFd> {
    let words =
        [(0, program.as_raw_fd() as u32), (4, cgroup.as_raw_fd() as u32), (8, direction as u32)];
    Attributes::new(&words, &[]).create(LINK_CREATE)
}
