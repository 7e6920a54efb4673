//! The clients of Kubernetes' node APIs: names from a CRI runtime, and GPU allocations from the kubelet.

mod cri;
mod cri_messages;
mod decoder;
mod describe;
mod grpc;
mod kubelet;
mod kubelet_messages;
mod poller;
mod unnamed_pods;

pub use self::cri::Cri;
pub use self::kubelet::Kubelet;
pub use self::poller::Socket;
pub use self::unnamed_pods::UnnamedPods;
