#!/bin/sh
# How history.sqlite was made, with the first release of format 1: make.sh GAUGELET EMPTY_DIRECTORY
# It is here to explain the sample's figures. The sample is never made again.
set -eu
gaugelet=$1
cd "$2"
top=root/sys/fs/cgroup
mkdir -p $top/docker
: >$top/cgroup.controllers

cgroup() { printf "$top/docker/%064d" 0 | tr 0 "$1"; }
put() { printf '%b' "$3" >draft && mv draft "$(cgroup "$1")/$2"; }
use() {
    put "$1" cpu.stat "usage_usec $2\nuser_usec $2\nsystem_usec 0\n"
    put "$1" memory.current "$3\n"
    put "$1" memory.peak "$3\n"
}
serve() {
    "$gaugelet" serve --listen 127.0.0.1:0 --root root --state-dir state --interval 500ms \
        --docker none --cri none --kubelet none --nvml none --plugin containers --plugin report &
    until [ -s state/history.sqlite ]; do sleep 0.1; done
    sleep 4
}

for name in a b c; do
    mkdir "$(cgroup $name)"
    put $name cgroup.events 'populated 1\nfrozen 0\n'
    put $name memory.max 'max\n'
    put $name cpu.pressure 'some avg10=0.05 avg60=1.50 avg300=0.00 total=250000\n'
done
use a 1000000 4096
use b 5000000 8192
use c 9000000 12288
serve

# `a` goes on, and `b` ends.
use a 2000000 16384
use b 6500000 67108864
printf 'populated 0\nfrozen 0\n' 1<>"$(cgroup b)/cgroup.events"
sleep 2
mv "$(cgroup b)" b
sleep 2
kill $! && wait $!

# `c` goes while no daemon runs.
mv "$(cgroup c)" c
use a 3000000 20480
serve
kill $! && wait $!
