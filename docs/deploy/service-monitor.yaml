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
    app.kubernetes.io/name: gaugelet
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
