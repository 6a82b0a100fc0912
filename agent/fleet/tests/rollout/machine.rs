//! A node as `hybridctl` sees it: its Node, and an agent that tries each offer.

use hybrid_core::bottlerocket::host::{DEFAULT_CONTAINER, Version};
use hybrid_core::bottlerocket::settings::{Settings, container_key};
use hybrid_core::check::Target;
use hybrid_core::protocol::offer::{BootStep, Update};
use hybrid_core::protocol::outline::Outline;
use hybrid_core::protocol::outliner::Source;
use hybrid_core::protocol::report::{
    ANNOTATION, OsReport, Report, SETTINGS_ANNOTATION, UpdateReport,
};
use hybrid_core::protocol::status::Status;
use hybrid_core::text::to_base64;
use hybrid_core::userdata;
use hybrid_fleet::cluster::node::{Node, Taint};
use hybrid_fleet::drain::Pod;
use hybrid_fleet::file::Member;
use jiff::Timestamp;
use serde_json::{Value, json};

pub struct Machine {
    pub member: Member,
    pub object: Value,
    pub live: Settings,
    /// The hash of the offer that it is trying, and the settings that it would have.
    pub trial: Option<(String, Settings)>,
    pub update: Option<UpdateReport>,
    pub trials: usize,
    pub is_dead: bool,
    /// Its agent is of release 0.3.0 while it has this image.
    pub old_image: Option<String>,
    pub pods: Vec<Pod>,
    pub os: OsReport,
    /// That of the offer which it is trying.
    pub boot_step: Option<BootStep>,
}

pub fn image(settings: &Settings) -> &str {
    settings
        .text(&container_key(DEFAULT_CONTAINER, "source"))
        .unwrap()
}

impl Machine {
    pub fn new(number: usize, member: Member, live: Settings, target: &Target) -> Self {
        let name = member
            .node_name()
            .map_or(format!("mi-{number:017x}"), Into::into);
        let object = json!({
            "metadata": {"name": name, "uid": number.to_string(), "resourceVersion": "1", "labels": {"eks.amazonaws.com/compute-type": "hybrid"}, "annotations": {}},
            "spec": {},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        let mut machine = Self {
            member,
            object,
            live,
            trial: None,
            update: None,
            trials: 0,
            is_dead: false,
            old_image: None,
            pods: Vec::new(),
            os: OsReport {
                version: Version(1, 52, 0),
                staged: None,
            },
            boot_step: None,
        };
        let taints = machine.outline(target).taints(|_| true);
        machine.object["spec"]["taints"] = json!(Vec::from_iter(
            taints.iter().filter_map(|text| Taint::parse(text))
        ));
        machine.show_settings(target);
        machine.report(target.now);
        machine
    }

    pub fn node(&self) -> Node {
        serde_json::from_value(self.object.clone()).unwrap()
    }

    pub fn is_old(&self) -> bool {
        self.old_image.as_deref() == Some(image(&self.live))
    }

    pub fn is_downloading(&self) -> bool {
        matches!(self.boot_step, Some(BootStep::Download(_)))
    }

    pub fn is_unavailable(&self) -> bool {
        !self.is_dead
            && ((self.trial.is_some() && !self.is_downloading())
                || self.object["spec"]["unschedulable"] == true)
    }

    fn outline(&self, target: &Target) -> Outline {
        let user_data = self
            .live
            .bytes(&container_key(DEFAULT_CONTAINER, "user-data"));
        let spec = userdata::read(user_data.expose(), &target.context("user-data", &self.live))
            .spec
            .unwrap();
        let source = Source {
            settings: &self.live,
            spec: &spec,
            container: DEFAULT_CONTAINER,
            variant: None,
            hash_key: &self.member.name,
        };
        Outline {
            foreign: (!self.is_old()).then(Default::default),
            ..Outline::of_host(&source, true)
        }
    }

    pub fn show_settings(&mut self, target: &Target) {
        let outline = self.outline(target);
        for (key, value) in outline.labels() {
            self.object["metadata"]["labels"][key] = value.into();
        }
        self.object["metadata"]["annotations"][SETTINGS_ANNOTATION] = outline.text().into();
    }

    pub fn report(&mut self, now: Timestamp) {
        let mut report = Report::new(Status::default(), now);
        report.update = self.update.clone();
        report.os = Some(self.os).filter(|_| !self.is_old());
        self.object["metadata"]["labels"]["os.bottlerocket.aws/version"] =
            self.os.version.to_string().into();
        self.object["metadata"]["annotations"][ANNOTATION] = report.text().into();
    }

    /// The settings that it would have. An agent of release 0.3.0 takes none away.
    pub fn after(&self, update: Update) -> Settings {
        if matches!(
            update.boot,
            Some(BootStep::Download(_) | BootStep::Switch(_))
        ) {
            return self.live.clone();
        }
        let mut settings = self.live.clone();
        settings.retain(|key| key != "motd" || self.is_old() || update.keeps.contains(key));
        settings.set("", update.settings);
        settings.set(&container_key(DEFAULT_CONTAINER, "source"), update.image);
        settings.set(
            &container_key(DEFAULT_CONTAINER, "user-data"),
            to_base64(update.user_data),
        );
        settings
    }

    /// As a merge patch, which fails if it names another version.
    pub fn patch(&mut self, body: &Value) -> Option<()> {
        let version = &body["metadata"]["resourceVersion"];
        (version.is_null() || *version == self.object["metadata"]["resourceVersion"])
            .then_some(())?;
        for table in ["labels", "annotations"] {
            let entries = self.object["metadata"][table].as_object_mut().unwrap();
            entries.extend(body["metadata"][table].as_object().unwrap().clone());
            entries.retain(|_, value| !value.is_null());
        }
        self.object["spec"]
            .as_object_mut()
            .unwrap()
            .extend(body["spec"].as_object().cloned().unwrap_or_default());
        let node = self.node();
        for taint in node.taints().iter().filter(|taint| taint.evicts()) {
            assert!(
                self.pods.iter().all(|pod| pod.tolerates(taint)),
                "{taint} evicts a pod past its budget"
            );
        }
        Some(())
    }
}
