//! The files that every plugin may read.

/// Counters and sensors that hold no tenant's data, address or
/// serial number. A CPU's energy counters, `/proc/interrupts` and a process's `io` are left out, since they
/// can give away what other programs are doing.
pub const OPEN_FILES: &[&str] = &[
    "/proc/{buddyinfo,cpuinfo,diskstats,loadavg,mdstat,meminfo,schedstat,softirqs,stat,uptime,vmstat,zoneinfo}",
    "/proc/pressure/*",
    "/proc/net/{dev,netstat,snmp,snmp6,sockstat,sockstat6,softnet_stat}",
    "/proc/net/rpc/{nfs,nfsd}",
    "/proc/net/stat/*",
    "/proc/sys/fs/{file-nr,inode-nr}",
    "/proc/sys/kernel/{hung_task_detect_count,pid_max,threads-max}",
    "/proc/sys/kernel/random/{entropy_avail,poolsize}",
    "/proc/sys/net/netfilter/nf_conntrack_{count,max}",
    "/sys/class/drm/*/gt_act_freq_mhz",
    "/sys/class/drm/*/device/{uevent,*_busy_percent,mem_info_*,pcie_replay_count}",
    "/sys/class/drm/*/device/hwmon/*/{temp*,freq*,energy*,power1_*}",
    "/sys/class/drm/*/device/ras/*_err_count",
    "/sys/class/drm/*/device/tile*/gt*/freq0/act_freq",
    "/sys/class/kfd/kfd/topology/nodes/*/{gpu_id,properties}",
    "/sys/class/hwmon/*/{name,temp*,fan*}",
    "/sys/class/net/*/{carrier,carrier_changes,duplex,mtu,operstate,speed}",
    "/sys/class/net/*/statistics/*",
    "/sys/class/thermal/*/{type,temp,cur_state,max_state}",
    "/sys/devices/system/cpu/{online,isolated}",
    "/sys/devices/system/cpu/*/cpufreq/scaling_*",
    "/sys/devices/system/cpu/*/{thermal_throttle,topology}/*",
    "/sys/devices/system/edac/mc/*/*_count",
    "/sys/devices/system/node/*/{meminfo,numastat,vmstat}",
    "/sys/fs/xfs/*/stats/stats",
    "net:{dev,netstat,snmp,snmp6,sockstat,sockstat6}",
    "net:stat/*",
    "pid:{kfd,limits,schedstat,status}",
    "pid:fdinfo:/dev/dri/*",
];
