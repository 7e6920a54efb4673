# Gaugelet on every node, under containerd, with no capability and no access to the API server.
# deployment.md says what to add for disk space, GPUs, CRI-O and TLS.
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
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: gaugelet
          # Push `make image`'s result to your registry, and name it here.
          image: gaugelet:1.0.0
          args:
            - serve
            - --root=/host
            - --listen=:9733
            - --docker=none
            - --plugin=containers
            - --plugin=gpu
            - --set=containers.disk_space=false
            - --set=gpu.hostname=$(NODE_NAME)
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
            runAsNonRoot: true
            runAsUser: 65534
            # The group of containerd's socket.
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
            - {name: cache, mountPath: /var/cache/gaugelet}
            - {name: state, mountPath: /var/lib/gaugelet}
      volumes:
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: containerd, hostPath: {path: /run/containerd, type: Directory}}
        - {name: cache, emptyDir: {}}
        - {name: state, emptyDir: {}}
