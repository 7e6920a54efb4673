# For the Prometheus Operator. The series get the labels that kube-prometheus's dashboards and rules select.
# Switch off the kubelet's own /metrics/cadvisor endpoint, or every container counts twice.
apiVersion: v1
kind: Service
metadata:
  name: gaugelet
  namespace: gaugelet
  labels:
    app.kubernetes.io/name: gaugelet
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/part-of: gaugelet
  ports:
    - {name: metrics, port: 9733, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gaugelet
  namespace: gaugelet
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gaugelet
  endpoints:
    - port: metrics
      relabelings:
        # These name Gaugelet's own pod, and would displace the ones that name what is measured.
        - {action: labeldrop, regex: namespace|pod|container}
        - {action: replace, targetLabel: job, replacement: kubelet}
        - {action: replace, targetLabel: metrics_path, replacement: /metrics/cadvisor}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
      # kube-prometheus's own monitor keeps neither of these, and its dashboards do not read them.
      metricRelabelings:
        # The settings and times of cgroups that belong to no pod.
        - action: drop
          sourceLabels: [namespace, pod, __name__]
          regex: ;;container_(last_seen|spec_.+|start_time_seconds|threads|threads_max)
        # A container's share of what its pod's series has.
        - action: drop
          sourceLabels: [container, __name__]
          regex: .+;container_blkio_device_usage_total
