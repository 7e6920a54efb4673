#!/bin/bash
# Runs a command as root under a real kernel that has only cgroup v2. The guest sees this machine's
# files read-only, has a disk at $TMPDIR and has no network. It is emulated, so its speed means nothing.
set -euo pipefail
rig=$(cd "$(dirname "$0")/../.." && pwd)/target/guest
share=$(mktemp -d)
trap 'rm -rf "$share"' EXIT

truncate -s 2G "$share/disk"
PATH=$PATH:/sbin mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 "$share/disk"
printf 'export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/tmp GAUGELET_TEST_GUEST=1 GAUGELET_TEST_SKIPS=%q; cd %q && exec %s\n' \
    "${GAUGELET_TEST_SKIPS:-}" "$PWD" "${*@Q}" >"$share/command"

libraries=$rig/qemu/usr/lib/x86_64-linux-gnu
LD_LIBRARY_PATH=$libraries:$rig/qemu/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$libraries/qemu \
    timeout --foreground 20m "$rig/qemu/usr/bin/qemu-system-x86_64" \
    -L "$rig/qemu/usr/share/qemu" -L "$rig/qemu/usr/share/seabios" \
    -accel tcg -cpu Nehalem -smp 2 -m 1536 -nodefaults -nic none -display none -no-reboot -serial "file:$share/console" \
    -kernel "$rig/vmlinuz" -initrd "$rig/initramfs.cpio" \
    -append 'console=ttyS0 quiet panic=-1 cgroup_no_v1=all mitigations=off' \
    -drive "file=$share/disk,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=/,mount_tag=host,security_model=none,multidevs=remap,readonly=on \
    -virtfs "local,path=$share,mount_tag=share,security_model=none" || true

[ ! -f "$share/output" ] || cat "$share/output"
if [ ! -s "$share/status" ]; then
    echo "the guest did not finish; its console said:" >&2
    cat "$share/console" >&2
    exit 1
fi
exit "$(cat "$share/status")"
