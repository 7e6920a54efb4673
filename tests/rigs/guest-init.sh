#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. It runs /share/command on the host's files, which it cannot change.
/bin/busybox --install -s /bin
export PATH=/bin
while read -r module; do insmod "/modules/$module"; done </modules.order

mkdir /host /share
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro host /host
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share /share
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
echo +cpu +cpuset +io +memory +pids >/host/sys/fs/cgroup/cgroup.subtree_control
mount -t devtmpfs devtmpfs /host/dev
mkdir /host/dev/pts
mount -t devpts -o ptmxmode=666 devpts /host/dev/pts
ln -s /proc/self/fd /host/dev/fd
mount -t tmpfs -o mode=755 tmpfs /host/run
mkdir /host/run/share /host/run/tmp
mount --move /share /host/run/share
# On a real disk, so that I/O is counted. The checkout may lie in /tmp, so that is not covered.
mount -t ext4 /host/dev/vda /host/run/tmp
chmod 1777 /host/run/tmp
ip link set lo up

exec switch_root /host /bin/sh -c '
    TMPDIR=/run/tmp /bin/bash /run/share/command </dev/null >/run/share/output 2>&1
    echo $? >/run/share/status
    /bin/busybox poweroff -f'
