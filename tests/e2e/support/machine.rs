//! Made-up machines: a tree, and an engine that describes its containers.

use serde_json::{Value, json};

use super::engine_double::EngineDouble;
use super::tree::Tree;

pub struct Machine {
    pub tree: Tree,
    pub engine: EngineDouble,
}

impl Machine {
    /// Each inspect reply gets a cgroup, and the Nth cgroup holds only the process 100 + N.
    /// A reply with no `Id` becomes a running container whose id is the digit N, 64 times.
    pub fn with_containers(mut replies: Vec<Value>) -> Machine {
        let tree = Tree::v2(&[("session/cgroup.procs", "")]);
        tree.write("proc/sys/kernel/hostname", "node1\n");
        for (index, reply) in replies.iter_mut().enumerate() {
            if reply["Id"].is_null() {
                reply["Id"] = format!("{index:x}").repeat(64).into();
                reply["State"] = json!({"Status": "running"});
            }
            let cgroup = format!("docker/{}", reply["Id"].as_str().unwrap());
            let pid = 100 + index;
            tree.add_cgroup(
                &cgroup,
                &[("cgroup.procs", &pid.to_string()), ("memory.max", "1000\n")],
            );
            tree.write(&format!("proc/{pid}/cgroup"), format!("0::/{cgroup}\n"));
        }
        Machine { tree, engine: EngineDouble::new(replies) }
    }

    pub fn arguments<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--root", self.tree.root(), "--docker", &self.engine.url], more].concat()
    }
}
