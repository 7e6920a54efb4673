# A container has an `image`. A Slurm job has an `hpc_job`, and so have its steps, which are left out.
groups:
  - name: gaugelet
    rules:
      - alert: ContainerCpuThrottled
        expr: |
          (
            rate(container_cpu_cfs_throttled_periods_total{image!=""}[5m])
              or rate(container_cpu_cfs_throttled_periods_total{hpc_job!="",id!~".*/step_.*"}[5m])
          ) / rate(container_cpu_cfs_periods_total[5m]) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ or $labels.pod $labels.name (print "job " $labels.hpc_job) }} on {{ $labels.instance }} is throttled in {{ $value | humanizePercentage }} of its CPU periods.'

      # A limit that is not set is 0.
      - alert: ContainerNearMemoryLimit
        expr: |
          (
            container_memory_working_set_bytes{image!=""}
              or container_memory_working_set_bytes{hpc_job!="",id!~".*/step_.*"}
          ) / (container_spec_memory_limit_bytes > 0) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.pod $labels.name (print "job " $labels.hpc_job) }} on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit.'

      # The part with `unless` is for one that was killed before any scrape saw it at 0. A job's steps
      # count here, because cgroup v1 gives a kill only to the innermost cgroup.
      - alert: ContainerOomKilled
        expr: |
          increase(container_oom_events_total{image!=""}[5m]) > 0
            or (
              container_oom_events_total{image!=""} > 0
                unless container_oom_events_total offset 5m
                and on (job, instance) gaugelet_plugin_up{plugin="containers"} offset 5m == 1
            )
            or max without (id) (
              increase(container_oom_events_total{hpc_job!="",image=""}[5m]) > 0
                or (
                  container_oom_events_total{hpc_job!="",image=""} > 0
                    unless container_oom_events_total offset 5m
                    and on (job, instance) gaugelet_plugin_up{plugin="containers"} offset 5m == 1
                )
            )
        labels: {severity: warning}
        annotations:
          summary: 'A process of {{ or $labels.pod $labels.name (print "job " $labels.hpc_job) }} on {{ $labels.instance }} was killed for want of memory.'

      - alert: ContainerRestarting
        expr: increase(container_restarts_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.pod $labels.name }} on {{ $labels.instance }} keeps restarting.'

      # It is -1 for a container with no check, and 0 also until the first check has passed.
      - alert: ContainerUnhealthy
        expr: container_health_state == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.pod $labels.name }} on {{ $labels.instance }} does not pass its health check.'

      # Without the reason, which can change while a card stays down.
      - alert: GpuDown
        expr: min by (job, instance, UUID) (gpu_up) == 0 or min by (job, instance) (gpu_driver_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.UUID "The NVIDIA driver" }} on {{ $labels.instance }} is down.'

      # By its time, since a code's counter is born at 1. The range outlasts a machine that goes down with its card.
      - alert: GpuXidError
        expr: time() - max_over_time(gpu_xid_last_timestamp_seconds{xid!~"13|31|43|45|68|109"}[15m]) < 15 * 60
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.UUID }} on {{ $labels.instance }} raised XID {{ $labels.xid }}.'

      # A faulty program can cause these on a healthy card.
      - alert: GpuApplicationXid
        expr: time() - max_over_time(gpu_xid_last_timestamp_seconds{xid=~"13|31|43|45|68|109"}[15m]) < 15 * 60
        labels: {severity: info}
        annotations:
          summary: 'A program on {{ $labels.UUID }} on {{ $labels.instance }} raised XID {{ $labels.xid }}.'

      # The first family needs `gpu.fields = ["ecc"]`, and stays above 0 until the driver is loaded again.
      # The card's holder is left out of the labels, since a change of it begins a new series.
      - alert: GpuUncorrectedEccErrors
        expr: |
          max by (job, instance, UUID) (DCGM_FI_DEV_ECC_DBE_VOL_TOTAL) > 0
            or increase(max by (job, instance, UUID) (DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS)[1h:1m]) > 0
            or max by (job, instance, UUID) (DCGM_FI_DEV_ROW_REMAP_FAILURE) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.UUID }} on {{ $labels.instance }} has had memory errors that ECC could not correct.'

      # Use that is unknown has no series, so every scrape must have had one. The counter sees work between
      # scrapes, and the last part sees work on video, which neither of the others includes.
      - alert: GpuHeldButIdle
        expr: |
          container_gpu_allocated
            and max_over_time(container_gpu_utilization_ratio[5m]) == 0
            and count_over_time(container_gpu_utilization_ratio[5m]) == count_over_time(container_gpu_allocated[5m])
            unless increase(container_gpu_busy_seconds_total[5m]) > 0
            unless on (job, instance, UUID) (
              max_over_time(DCGM_FI_DEV_ENC_UTIL[5m]) > 0 or max_over_time(DCGM_FI_DEV_DEC_UTIL[5m]) > 0
            )
        for: 30m
        labels: {severity: info}
        annotations:
          summary: '{{ or $labels.pod $labels.name (print "job " $labels.hpc_job) }} on {{ $labels.instance }} holds {{ $labels.UUID }}, and has not used it for 30 minutes.'

      # An average, since a plugin that keeps failing is up for a moment at each restart.
      - alert: GaugeletPluginDown
        expr: avg_over_time(gaugelet_plugin_up[5m]) < 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The plugin {{ $labels.plugin }} on {{ $labels.instance }} is down, so its series are missing.'

      - alert: GaugeletPushDropsSamples
        expr: increase(gaugelet_push_dropped_samples_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has dropped samples for {{ $labels.destination }}: {{ $labels.reason }}.'

      - alert: GaugeletPushDropsLines
        expr: increase(gaugelet_push_dropped_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has dropped lines for {{ $labels.destination }}: {{ $labels.reason }}.'

      - alert: GaugeletPluginDropsEndings
        expr: increase(gaugelet_plugin_dropped_endings_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The plugin {{ $labels.plugin }} on {{ $labels.instance }} has missed ended workloads: {{ $labels.reason }}.'
