# For a Prometheus without the Operator. The job's name is the one that most cAdvisor dashboards select.
# It adds no `pod` or `namespace` of its own, so the series keep theirs.
scrape_configs:
  - job_name: cadvisor
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [gaugelet]
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_part_of, __meta_kubernetes_pod_container_port_name]
        regex: gaugelet;metrics
      - {target_label: node, source_labels: [__meta_kubernetes_pod_node_name]}
      - {target_label: instance, source_labels: [__meta_kubernetes_pod_node_name]}
