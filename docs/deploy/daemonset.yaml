# Gaugelet under containerd, with no capability and no access to the API server. It leaves nodes with
# GPUs to daemonset-gpu.yaml or daemonset-gke.yaml, so apply that one too if you have any.
# deployment.md says what to add for disk space, CRI-O and TLS.
apiVersion: v1
kind: Namespace
metadata:
  name: gaugelet
  labels:
    # Only because of the hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gaugelet
  namespace: gaugelet
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gaugelet
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gaugelet
        app.kubernetes.io/part-of: gaugelet
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}
                  - {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}
              # It stands in while the GPU Operator has paused its clients, as for a driver upgrade.
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: Exists}
                  - {key: nvidia.com/gpu.deploy.client, operator: NotIn, values: ["true"]}
      tolerations:
        - operator: Exists
      containers:
        - name: gaugelet
          # Push `make image`'s result to your registry, and name it here.
          image: gaugelet:1.0.0
          args:
            - serve
            - --config=/etc/gaugelet/config.toml
            - --root=/host
            - --listen=:9733
            - --docker=none
            - --nvml=none
            - --plugin=containers
            - --plugin=report
            # - --plugin=site
            - --set=containers.disk_space=false
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9733
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            # The kubelet makes the state directory for root alone, and containerd's socket is root's too.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            # The directory, because containerd makes its socket anew when it restarts.
            - {name: containerd, mountPath: /host/run/containerd, readOnly: true, mountPropagation: HostToContainer}
            - {name: config, mountPath: /etc/gaugelet, readOnly: true}
            - {name: cache, mountPath: /var/cache/gaugelet}
            - {name: state, mountPath: /var/lib/gaugelet}
      volumes:
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: containerd, hostPath: {path: /run/containerd, type: Directory}}
        - {name: config, configMap: {name: gaugelet}}
        - {name: cache, hostPath: {path: /var/cache/gaugelet-pod, type: DirectoryOrCreate}}
        # The history, saved state and pulled plugins outlast the pod.
        - {name: state, hostPath: {path: /var/lib/gaugelet-pod, type: DirectoryOrCreate}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gaugelet
  namespace: gaugelet
data:
  config.toml: |
    # The root always stays. With these it is what the kubelet reports, and not every unit and mount of the node.
    [workloads]
    include = [
      { kind = "container" },
      { kind = "pod" },
      { path = "/kubepods*" },
      { path = "/system.slice/kubelet.service" },
      { path = "/system.slice/containerd.service" },
      { path = "/system.slice/crio.service" },
      { path = "/system.slice/k3s*" },
    ]

    # For a plugin from a registry, uncomment these lines, the key below and `--plugin=site` above.
    #[registries]
    #trusted_keys = ["cosign.pub"]
    #check_interval = "5m"
    #[plugins.site]
    #file = "oci://registry.example.com/team/site:stable"
  #cosign.pub: |
  #  -----BEGIN PUBLIC KEY-----
  #  ...
  #  -----END PUBLIC KEY-----
