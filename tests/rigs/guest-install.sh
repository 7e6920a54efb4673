#!/bin/bash
# Puts QEMU and Debian's kernel under target/guest, for guest.sh. Needs apt and busybox-static.
set -euo pipefail
cd "$(dirname "$0")/../.."
[[ target/guest/ready -nt tests/rigs/guest-init.sh && target/guest/ready -nt tests/rigs/guest-install.sh ]] && exit
rm -rf target/guest
mkdir -p target/guest/debs
cd target/guest

# Unpacked and not installed: installing could replace the machine's own QEMU tools, or its kernel.
kernel=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
lacking=$(apt-get install --simulate --no-install-recommends qemu-system-x86 | sed -n 's/^Inst \([^ ]*\).*/\1/p')
# shellcheck disable=SC2086 # a word for each package
(cd debs && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$kernel" \
    qemu-system-x86 qemu-system-common qemu-system-data seabios $lacking)

modules='virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 dummy overlay'
mkdir kernel
dpkg-deb --fsys-tarfile debs/linux-image-*.deb | tar -x -C kernel --wildcards './boot/vmlinuz-*' \
    '*/kernel/drivers/virtio/*' '*/virtio_blk.ko*' '*/net/dummy.ko*' '*/kernel/fs/*' '*/kernel/net/9p/*' '*/kernel/crypto/*' '*/kernel/lib/*'
rm debs/linux-image-*.deb
for package in debs/*.deb; do dpkg-deb --extract "$package" qemu; done
mv kernel/boot/vmlinuz-* vmlinuz

# Each module goes after those that it depends on.
mkdir -p initramfs/{bin,modules}
add_module() {
    local file
    file=$(find kernel -name "${1//[-_]/[-_]}.ko*" | head -1)
    # One that is built in has no file.
    [ -n "$file" ] && [ ! -e "initramfs/modules/$1" ] || return 0
    case $file in *.xz) busybox xzcat "$file" ;; *) cat "$file" ;; esac >"initramfs/modules/$1"
    for other in $(tr '\0' '\n' <"initramfs/modules/$1" | sed -n 's/^depends=//p' | tr , ' '); do add_module "$other"; done
    echo "$1" >>initramfs/modules.order
}
for module in $modules; do add_module "$module"; done
cp /bin/busybox initramfs/bin/
cp ../../tests/rigs/guest-init.sh initramfs/init
(cd initramfs && find . | busybox cpio -o -H newc >../initramfs.cpio 2>/dev/null)
rm -r debs kernel initramfs
touch ready
