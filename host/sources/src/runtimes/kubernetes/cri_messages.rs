//! The messages of CRI's `runtime.v1`, with only the fields that are read.
//! <https://github.com/kubernetes/cri-api/blob/master/pkg/apis/runtime/v1/api.proto>

use std::collections::BTreeMap;

use prost::Message;

/// A message that can be decoded field by field.
pub trait KnownTags: Message + Default {
    /// The tags of the struct's fields. The decoder skips any other field, whatever its size.
    const TAGS: &[usize];
}

impl KnownTags for () {
    const TAGS: &[usize] = &[];
}

#[derive(Clone, PartialEq, Message)]
pub struct Version {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub metadata: SandboxMetadata,
    #[prost(uint32, tag = "3")]
    pub state: u32,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: BTreeMap<String, String>,
}

impl Sandbox {
    pub fn is_ready(&self) -> bool {
        self.state == 0
    }
}

impl KnownTags for Sandbox {
    const TAGS: &[usize] = &[1, 2, 3, 4, 5];
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(uint32, tag = "4")]
    pub attempt: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ListedContainer {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub pod_sandbox_id: String,
    #[prost(message, required, tag = "3")]
    pub metadata: ContainerMetadata,
    #[prost(message, required, tag = "4")]
    pub image: Image,
    #[prost(uint32, tag = "6")]
    pub state: u32,
}

impl KnownTags for ListedContainer {
    const TAGS: &[usize] = &[1, 2, 3, 4, 6];
}

/// The request of both `ContainerStatus` and `PodSandboxStatus`.
#[derive(Clone, PartialEq, Message)]
pub struct StatusRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bool, tag = "2")]
    pub verbose: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerStatus {
    #[prost(message, required, tag = "2")]
    pub metadata: ContainerMetadata,
    #[prost(uint32, tag = "3")]
    pub state: u32,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
    #[prost(int64, tag = "5")]
    pub started_at: i64,
    #[prost(int64, tag = "6")]
    pub finished_at: i64,
    #[prost(int32, tag = "7")]
    pub exit_code: i32,
    #[prost(message, required, tag = "8")]
    pub image: Image,
    #[prost(string, tag = "9")]
    pub image_ref: String,
    #[prost(string, tag = "10")]
    pub reason: String,
    #[prost(btree_map = "string, string", tag = "12")]
    pub labels: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "14")]
    pub mounts: Vec<Mount>,
}

impl KnownTags for ContainerStatus {
    const TAGS: &[usize] = &[2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14];
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Image {
    #[prost(string, tag = "1")]
    pub image: String,
    #[prost(string, tag = "18")]
    pub user_specified_image: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub container_path: String,
    #[prost(string, tag = "2")]
    pub host_path: String,
}
