# Gaugelet on GKE's GPU nodes, which have no `nvidia` runtime class. It needs daemonset.yaml, which has
# the namespace and the config, and runs on all other nodes.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gaugelet-gke
  namespace: gaugelet
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gaugelet-gke
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gaugelet-gke
        app.kubernetes.io/part-of: gaugelet
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The driver lists only the processes of the caller's pid namespace.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: cloud.google.com/gke-accelerator, operator: Exists}
                  # A node that the GPU Operator manages belongs to daemonset-gpu.yaml.
                  - {key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}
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
            - --plugin=containers
            - --plugin=gpu
            - --plugin=report
            # - --plugin=site
            - --set=containers.disk_space=false
            - --set=gpu.fields=ecc
            - --set=gpu.hostname=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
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
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            # The kubelet's socket is root's.
            runAsUser: 0
            runAsGroup: 0
            # For the cards' and the kernel log's devices, and for CAP_SYS_ADMIN, without which MIG hides its processes.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: kmsg, mountPath: /host/dev/kmsg, readOnly: true}
            # The directories, because each socket is made anew when its server restarts.
            - {name: containerd, mountPath: /host/run/containerd, readOnly: true, mountPropagation: HostToContainer}
            - {name: pod-resources, mountPath: /host/var/lib/kubelet/pod-resources, readOnly: true}
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true, mountPropagation: HostToContainer}
            - {name: config, mountPath: /etc/gaugelet, readOnly: true}
            - {name: cache, mountPath: /var/cache/gaugelet}
            - {name: state, mountPath: /var/lib/gaugelet}
      volumes:
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: kmsg, hostPath: {path: /dev/kmsg, type: CharDevice}}
        - {name: containerd, hostPath: {path: /run/containerd, type: Directory}}
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
        - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia, type: Directory}}
        - {name: config, configMap: {name: gaugelet}}
        - {name: cache, hostPath: {path: /var/cache/gaugelet-pod, type: DirectoryOrCreate}}
        # The history, saved state and pulled plugins outlast the pod.
        - {name: state, hostPath: {path: /var/lib/gaugelet-pod, type: DirectoryOrCreate}}
