//! Recognising a container as a job or a service, and labelling it.

use std::rc::Rc;

use gaugelet_sdk::{Labels, Output, Result, Setup, Workload, WorkloadLabel};

use crate::{Dialect, services};

const CLASSIC_KEYS: [&str; 4] =
    ["PAI_HOSTNAME", "PAI_JOB_NAME", "PAI_USER_NAME", "PAI_CURRENT_TASK_ROLE_NAME"];

/// A recognised container in this collection.
pub struct Container<'a> {
    pub workload: Workload<'a>,
    pub role: Role,
}

#[derive(Clone)]
pub struct Role {
    pub is_job: bool,
    pub labels: Labels,
    /// The same for two containers exactly when their labels are.
    pub key: Rc<str>,
    /// Numbers, or UUIDs.
    pub gpu_ids: Rc<[String]>,
    pub amd_gpu_ids: Rc<[String]>,
}

impl Role {
    pub fn of(workload: Workload<'_>, dialect: Dialect, services: &[String]) -> Option<Role> {
        let name = workload.name()?;
        if !is_running(workload) {
            return None;
        }
        let keys = Keys(workload);
        let service = services::of(name, services);
        let pairs = match (service, dialect) {
            (Some(service), _) => vec![("name".to_owned(), service)],
            (None, Dialect::Classic) => keys.classic()?,
            (None, Dialect::Current) => known_or_not(keys.current()?),
            (None, Dialect::Dlts) => known_or_not(keys.dlts()?),
        };
        Some(Role {
            is_job: service.is_none(),
            key: format!("{pairs:?}").into(),
            labels: Labels::new(pairs).of(workload),
            gpu_ids: keys.gpu_ids("NVIDIA_VISIBLE_DEVICES").collect(),
            amd_gpu_ids: keys.gpu_ids("PAI_AMD_VISIBLE_DEVICES").collect(),
        })
    }
}

/// The labels that the operator can have added to other plugins' series, each with the keys that give it.
const JOB_LABELS: [(&str, &[&str]); 3] = [
    ("job_name", &["PAI_JOB_NAME", "DLWS_JOB_ID", "DLTS_JOB_ID"]),
    ("username", &["PAI_USER_NAME", "DLWS_USER_NAME", "DLTS_USER_NAME"]),
    ("virtual_cluster", &["PAI_VIRTUAL_CLUSTER", "DLWS_VC_NAME", "DLTS_VC_NAME"]),
];

pub struct JobLabels(Vec<(WorkloadLabel, &'static [&'static str])>);

impl JobLabels {
    pub fn new(setup: &mut Setup) -> Result<JobLabels> {
        let declared =
            JOB_LABELS.iter().map(|(name, keys)| Ok((setup.workload_label(name)?, *keys)));
        declared.collect::<Result<_>>().map(JobLabels)
    }

    pub fn set(&self, workload: Workload<'_>, output: &mut Output) {
        for (label, keys) in &self.0 {
            output.set_label(*label, workload, Keys(workload).first(keys));
        }
    }
}

pub fn is_running(workload: Workload<'_>) -> bool {
    matches!(workload.attribute("container.state"), Some("running" | "paused"))
}

type Found<'a> = Vec<(&'static str, Option<&'a str>)>;

fn known_or_not(found: Found<'_>) -> Vec<(String, &str)> {
    found.into_iter().map(|(label, value)| (label.to_owned(), value.unwrap_or("unknown"))).collect()
}

#[derive(Clone, Copy)]
struct Keys<'a>(Workload<'a>);

impl<'a> Keys<'a> {
    /// The last value that any of the keys has, with the environment coming after Docker's labels.
    fn last(self, anywhere: &[&str], environment_only: &[&str]) -> Option<&'a str> {
        let labels = self.0.attributes("label.").filter(|(key, _)| anywhere.contains(key));
        let environment = self
            .0
            .attributes("env.")
            .filter(|(key, _)| anywhere.contains(key) || environment_only.contains(key));
        labels.chain(environment).last().map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    /// The value of the first of the keys that has one.
    fn first(self, keys: &[&str]) -> Option<&'a str> {
        keys.iter().find_map(|key| self.last(&[key], &[]))
    }

    fn classic(self) -> Option<Vec<(String, &'a str)>> {
        self.first(&CLASSIC_KEYS).or(self.first(&["GPU_ID"]))?;
        let labels = CLASSIC_KEYS
            .iter()
            .filter_map(|key| Some((format!("container_label_{key}"), self.first(&[key])?)));
        let index = self
            .first(&["PAI_TASK_INDEX"])
            .map(|index| ("container_env_PAI_TASK_INDEX".to_owned(), index));
        Some(labels.chain(index).collect())
    }

    fn current(self) -> Option<Found<'a>> {
        Some(vec![
            ("job_name", Some(self.first(&["PAI_JOB_NAME", "DLWS_JOB_ID"])?)),
            ("username", self.first(&["PAI_USER_NAME", "DLWS_USER_NAME"])),
            ("role_name", self.first(&["PAI_CURRENT_TASK_ROLE_NAME"])),
            ("task_index", self.last(&["PAI_TASK_INDEX"], &["FC_TASK_INDEX"])),
            ("job_instance_id", self.last(&[], &["FC_FRAMEWORK_ATTEMPT_INSTANCE_UID", "APP_ID"])),
            ("virtual_cluster", self.first(&["PAI_VIRTUAL_CLUSTER"])),
        ])
    }

    fn dlts(self) -> Option<Found<'a>> {
        Some(vec![
            ("job_name", Some(self.first(&["PAI_JOB_NAME", "DLWS_JOB_ID", "DLTS_JOB_ID"])?)),
            ("username", self.first(&["PAI_USER_NAME", "DLWS_USER_NAME", "DLTS_USER_NAME"])),
            (
                "role_name",
                self.first(&["PAI_CURRENT_TASK_ROLE_NAME", "DLWS_ROLE_NAME", "DLTS_ROLE_NAME"]),
            ),
            (
                "task_index",
                self.first(&["PAI_TASK_INDEX", "DLWS_ROLE_IDX", "DLTS_ROLE_IDX", "FC_TASK_INDEX"]),
            ),
            ("pod_name", self.first(&["POD_NAME", "PAI_JOB_NAME"])),
            ("user_email", self.first(&["DLWS_USER_EMAIL", "DLTS_USER_EMAIL"])),
            ("vc_name", self.first(&["DLWS_VC_NAME", "DLTS_VC_NAME"])),
            (
                "preemptible",
                Some(if self.first(&["DLTS_PREEMPTIBLE"]) == Some("true") {
                    "true"
                } else {
                    "false"
                }),
            ),
        ])
    }

    fn gpu_ids(self, variable: &str) -> impl Iterator<Item = String> {
        let visible =
            self.last(&[], &[variable]).filter(|ids| !matches!(*ids, "all" | "void" | "none"));
        let ids = visible.or(self.first(&["GPU_ID"])).unwrap_or_default();
        ids.split(',').map(|id| id.replace('"', "").trim().to_owned()).filter(|id| !id.is_empty())
    }
}
