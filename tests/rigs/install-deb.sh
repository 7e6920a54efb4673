#!/bin/bash
# install-deb.sh FILE: for guest.sh. Boots a systemd on a writable copy of the guest's files, installs the package
# there, and checks the service as an operator would.
set -euo pipefail
[ -n "${GAUGELET_TEST_GUEST:-}" ] || { echo "this changes the machine, so run it through guest.sh" >&2; exit 1; }
deb=$1

if [ $# = 1 ]; then
    for directory in etc usr var; do
        mkdir "$TMPDIR/$directory"{,.work}
        mount -t overlay -o "lowerdir=/$directory,upperdir=$TMPDIR/$directory,workdir=$TMPDIR/$directory.work" overlay "/$directory"
    done
    # Machines made from container images forbid packages to start services, and leave out their manuals.
    rm -f /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d/*
    # Nothing of the machine's own boot is wanted.
    mkdir -p /run/systemd/system
    for target in sysinit basic; do
        printf '[Unit]\nDefaultDependencies=no\n' >"/run/systemd/system/$target.target"
        rm -rf {/etc,/lib}/systemd/system/$target.target.wants
    done
    printf '[Unit]\nWants=systemd-journald.service\n' >/run/systemd/system/bare.target
    unshare --pid --fork --mount-proc /lib/systemd/systemd --system --unit=bare.target --log-target=null &
    until [ -S /run/systemd/private ]; do sleep 1; done
    exec nsenter --pid --mount --wd=/ --target "$(cut -d' ' -f1 "/proc/$!/task/$!/children")" "$(realpath "$0")" "$deb" inside
fi

trap 'journalctl --no-pager --unit gaugelet' ERR
scrape() { curl -fsS --noproxy '*' --retry 300 --retry-delay 1 --retry-all-errors "127.0.0.1:9733$1" 2>/dev/null; }
set -x
systemd-run --quiet --unit neighbour --property MemoryMax=32M sleep 1000
dpkg --no-triggers --install "$deb"
[ "$(systemctl is-enabled gaugelet)" = enabled ]
# Emulation is too slow for the usual time limits.
printf '[plugins.%s]\nlimits.time = "2m"\n' containers mesos-stats gpu pai crunchstat report >>/etc/gaugelet/config.toml
sed -i 's/^#request_deadline.*/request_deadline = "2m"/' /etc/gaugelet/config.toml
mkdir /run/systemd/system/gaugelet.service.d
printf '[Service]\nTimeoutStartSec=10min\nExecStartPre=gaugelet doctor --config /etc/gaugelet/config.toml\n' \
    >/run/systemd/system/gaugelet.service.d/doctor.conf
systemctl daemon-reload
systemctl restart gaugelet
scrape /readyz
scrape /metrics >"$TMPDIR/metrics"
grep -x 'container_spec_memory_limit_bytes{id="/system.slice/neighbour.service"} 33554432' "$TMPDIR/metrics"
[ "$(grep -c '^gaugelet_plugin_up{.*} 1' "$TMPDIR/metrics")" = 6 ]

pid=$(systemctl show --value --property MainPID gaugelet)
grep -E '^Seccomp:\s2' "/proc/$pid/status"
grep -E '^CapEff:\s0000008400081004' "/proc/$pid/status"
grep ' /sys/fs/cgroup ro,' "/proc/$pid/mountinfo"
ls /var/cache/gaugelet/compiled/*
systemctl reload gaugelet
until journalctl --unit gaugelet | grep reloaded; do sleep 1; done
journalctl --unit gaugelet | grep 'ok *eBPF'
journalctl --unit gaugelet | grep -iE 'not permitted|denied|read-only' && false

dpkg --no-triggers --purge gaugelet
[ ! -e "/proc/$pid" ]
[ -z "$(find /etc/gaugelet /var/cache/gaugelet /usr/bin/gaugelet /etc/systemd/system/*/gaugelet.service 2>/dev/null)" ]
echo 'all is as it should be'
