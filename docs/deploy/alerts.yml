groups:
  - name: gaugelet
    rules:
      - alert: ContainerCpuThrottled
        expr: |
          rate(container_cpu_cfs_throttled_periods_total{image!=""}[5m])
            / rate(container_cpu_cfs_periods_total{image!=""}[5m]) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ or $labels.pod $labels.name }} on {{ $labels.instance }} is throttled in {{ $value | humanizePercentage }} of its CPU periods.'

      # A limit that is not set is 0.
      - alert: ContainerNearMemoryLimit
        expr: |
          container_memory_working_set_bytes{image!=""}
            / (container_spec_memory_limit_bytes{image!=""} > 0) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.pod $labels.name }} on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit.'

      # The second part is for a container that was killed before any scrape saw it at 0.
      - alert: ContainerOomKilled
        expr: |
          increase(container_oom_events_total{image!=""}[5m]) > 0
            or (
              container_oom_events_total{image!=""} > 0
                unless container_oom_events_total offset 5m
                and on (job, instance) gaugelet_plugin_up{plugin="containers"} offset 5m == 1
            )
        labels: {severity: warning}
        annotations:
          summary: 'A process of {{ or $labels.pod $labels.name }} on {{ $labels.instance }} was killed for want of memory.'

      # Without the reason, which can change while a card stays down.
      - alert: GpuDown
        expr: min by (job, instance, UUID) (gpu_up) == 0 or min by (job, instance) (gpu_driver_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.UUID "The NVIDIA driver" }} on {{ $labels.instance }} is down.'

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
