#!/bin/bash
# Captures the root cgroup and one Docker container as a tree for --root.
#
#     capture.sh CONTAINER DIRECTORY [v1]
#
# With `v1`, a hybrid machine's v2 hierarchy is left out, as if it were not mounted.
set -euo pipefail
id=$(docker inspect --format '{{.Id}}' "$1")
pid=$(docker inspect --format '{{.State.Pid}}' "$1")
tree=$2
types=${3:+cgroup}

files=(cgroup.procs cpu.{stat,shares,weight,max,cfs_quota_us,cfs_period_us,pressure} cpuacct.{usage,stat}
    memory.{stat,usage_in_bytes,max_usage_in_bytes,limit_in_bytes,soft_limit_in_bytes,failcnt,oom_control}
    memory.{kmem.usage_in_bytes,memsw.limit_in_bytes,current,peak,max,min,low,events,swap.current,swap.max,pressure}
    blkio.throttle.io_service{d,_bytes}_recursive io.{stat,pressure} pids.{current,max})

copy() {
    mkdir -p "$tree$(dirname "$1")"
    cat "$1" >"$tree$1"
}

docker pause "$id" >/dev/null
trap 'docker unpause "$id" >/dev/null' EXIT
mkdir -p "$tree/proc/self"
grep -E " - (${types:-cgroup2?}) " /proc/self/mountinfo >"$tree/proc/self/mountinfo"
cut -d' ' -f5 "$tree/proc/self/mountinfo" | while read -r mount; do
    for file in "${files[@]}"; do
        for own in "$mount"/{docker/"$id",system.slice/docker-"$id".scope}/"$file"; do
            [ ! -e "$own" ] || copy "$own"
        done
        [ "$file" = cgroup.procs ] || [ ! -e "$mount/$file" ] || copy "$mount/$file"
    done
done
for file in /proc/{meminfo,diskstats,version,"$pid"/cgroup,"$pid"/net/dev}; do
    copy "$file"
done
grep -E '^(cpu|btime)' /proc/stat >"$tree/proc/stat"
docker inspect "$id" | python3 -c '
import json, sys
kept = ["Id", "Name", "Created", "Path", "Args", "State", "RestartCount", "Mounts", "Config"]
limits = ["CpuShares", "NanoCpus", "Memory", "MemoryReservation", "NetworkMode"]
[reply] = json.load(sys.stdin)
reply = {key: reply[key] for key in kept} | {"HostConfig": {key: reply["HostConfig"][key] for key in limits}}
reply["State"] |= {"Status": "running", "Paused": False}
print(json.dumps([reply], indent=1))' >"$tree/inspect.json"
