#!/bin/bash
# What plugins need of their limits at 10,000 workloads, each a copy of a captured v2 container.
#
#     limits.sh GAUGELET PLUGIN...
set -euo pipefail
gaugelet=$1
shift
fixture=$(cd "$(dirname "$0")/../fixtures/v2" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cp -r "$fixture" "$work/tree"
python3 - "$work/tree/sys/fs/cgroup" <<'END'
import pathlib, shutil, sys
first = min(pathlib.Path(sys.argv[1]).glob("docker/*/memory.stat")).parent
for index in range(10_000):
    shutil.copytree(first, first.with_name(f"{index:064x}"))
END
"$gaugelet" record "$work/recording" --root "$work/tree" --docker none --nvml none --count 3
for plugin; do
    "$gaugelet" plugin check "$plugin" --replay "$work/recording" | grep -v -e remark -e recording
    echo "  output     $("$gaugelet" once --plugin "$plugin" --replay "$work/recording" | wc -c) bytes"
done
