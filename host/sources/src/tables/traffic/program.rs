//! The `cgroup_skb` program, assembled here so that building the host needs no eBPF compiler.
//!
//! ```c
//! u64 *counters = bpf_get_local_storage(&map, 0);
//! if (interface == LOOPBACK) counters += 2;
//! __sync_fetch_and_add(&counters[0], skb->len);
//! __sync_fetch_and_add(&counters[1], 1);
//! return ALLOW;
//! ```
//! <https://docs.kernel.org/bpf/standardization/instruction-set.html>

use std::os::fd::RawFd;

use super::bpf::Direction;

const MOVE_REGISTER: u8 = 0xbf;
const MOVE_CONSTANT: u8 = 0xb7;
const ADD_CONSTANT: u8 = 0x07;
const LOAD_WORD: u8 = 0x61;
const LOAD_WIDE_CONSTANT: u8 = 0x18;
const ATOMIC_ADD: u8 = 0xdb;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

/// As a wide constant's source register, this makes the constant a map's descriptor.
const IS_MAP: u8 = 1;
const GET_LOCAL_STORAGE: i32 = 81;
/// Loopback has this index in every namespace.
const LOOPBACK: i32 = 1;
const ALLOW: i32 = 1;

/// Offsets in `struct __sk_buff`.
const LEN: i16 = 0;
const INGRESS_IFINDEX: i16 = 36;
const IFINDEX: i16 = 40;

pub fn assemble(map: RawFd, direction: Direction) -> [[u8; 8]; 14] {
    let interface = match direction {
        Direction::Ingress => INGRESS_IFINDEX,
        Direction::Egress => IFINDEX,
    };
    [
        instruction(MOVE_REGISTER, 6, 1, 0, 0),
        instruction(LOAD_WIDE_CONSTANT, 1, IS_MAP, 0, map),
        [0; 8],
        instruction(MOVE_CONSTANT, 2, 0, 0, 0),
        instruction(CALL, 0, 0, 0, GET_LOCAL_STORAGE),
        instruction(LOAD_WORD, 1, 6, interface, 0),
        instruction(SKIP_UNLESS_EQUAL, 1, 0, 1, LOOPBACK),
        instruction(ADD_CONSTANT, 0, 0, 0, 16),
        // Atomic though the storage is per CPU, because an interrupt can run the program over itself.
        instruction(LOAD_WORD, 1, 6, LEN, 0),
        instruction(ATOMIC_ADD, 0, 1, 0, 0),
        instruction(MOVE_CONSTANT, 1, 0, 0, 1),
        instruction(ATOMIC_ADD, 0, 1, 8, 0),
        instruction(MOVE_CONSTANT, 0, 0, 0, ALLOW),
        instruction(EXIT, 0, 0, 0, 0),
    ]
}

fn instruction(code: u8, destination: u8, source: u8, offset: i16, constant: i32) -> [u8; 8] {
    let registers = if cfg!(target_endian = "little") {
        source << 4 | destination
    } else {
        destination << 4 | source
    };
    let mut bytes = [code, registers, 0, 0, 0, 0, 0, 0];
    bytes[2..4].copy_from_slice(&offset.to_ne_bytes());
    bytes[4..].copy_from_slice(&constant.to_ne_bytes());
    bytes
}
