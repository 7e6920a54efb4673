//! The container labels that need no grant. Others can hold passwords, as those of Traefik and Ofelia do.

/// Patterns for the keys that identify a container or its owner.
pub const IDENTITY_LABELS: &[&str] = &[
    "team",
    "owner",
    "app",
    "project",
    "com.docker.compose.*",
    "org.opencontainers.image.*",
    "app.kubernetes.io/*",
    "k8s-app",
    // These are exact keys, since the kubelet also keeps a container's hook commands under `io.kubernetes`.
    "io.kubernetes.container.name",
    "io.kubernetes.docker.type",
    "io.kubernetes.pod.name",
    "io.kubernetes.pod.namespace",
    "io.kubernetes.pod.uid",
    "io.kubernetes.sandbox.id",
    "io.cri-containerd.kind",
    "PAI_CURRENT_TASK_ROLE_NAME",
    "PAI_HOSTNAME",
    "PAI_JOB_NAME",
    "PAI_TASK_INDEX",
    "PAI_USER_NAME",
    "PAI_VIRTUAL_CLUSTER",
    "GPU_ID",
];
