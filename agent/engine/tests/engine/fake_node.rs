//! One Node in memory, and what the agent's calls do to it.

use hybrid_core::protocol::report::ANNOTATION;
use hybrid_engine::calls::{Call, Response};
use hybrid_engine::kubernetes::{NodeView, Patch, Watch, WatchEvent};
use serde_json::{Value, json};

#[derive(Default)]
pub struct FakeNode {
    /// Null while there is none.
    pub object: Value,
    version: u64,
    pub patches: usize,
    pub events: Vec<Value>,
    /// The bytes in the Secret of its update.
    pub offer: Option<Vec<u8>>,
}

pub fn is_about_the_node(call: &Call) -> bool {
    matches!(
        call,
        Call::WatchNode(_) | Call::PatchNode(_) | Call::FetchOffer(_)
    )
}

impl FakeNode {
    /// Makes it anew.
    pub fn register(&mut self, labels: Value) {
        self.object = json!({"metadata": {"uid": self.version.to_string(), "labels": labels}});
        self.edit(|_| {});
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        self.version += 1;
        self.object["metadata"]["resourceVersion"] = self.version.to_string().into();
        change(&mut self.object["metadata"]);
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.object["metadata"]["labels"][key].as_str()
    }

    pub fn report(&self) -> Value {
        let text = self.object["metadata"]["annotations"][ANNOTATION].as_str();
        text.map_or(Value::Null, |text| text.parse().unwrap())
    }

    /// `None` while the watch goes on.
    pub fn watch(&self, watch: &Watch, is_over: bool) -> Option<Response> {
        let (event, mut seen) = (json!({"type": "MODIFIED", "object": self.object}), None);
        let has_changed = !self.object.is_null()
            && watch.take(event.to_string().as_bytes(), &mut seen) == WatchEvent::Changed;
        (has_changed || is_over).then_some(Response::Node(seen))
    }

    pub fn patch(&mut self, patch: &Patch) -> Response {
        self.patches += 1;
        if !self.object.is_null() {
            let given = &patch.body["metadata"];
            self.edit(|metadata| {
                for (key, text) in given["annotations"].as_object().unwrap() {
                    metadata["annotations"][key] = text.clone();
                }
                let labels = metadata["labels"].as_object_mut().unwrap();
                labels.extend(given["labels"].as_object().unwrap().clone());
                labels.retain(|_, value| !value.is_null());
            });
            for (key, value) in patch.body["status"]["conditions"][0].as_object().unwrap() {
                self.object["condition"][key] = value.clone();
            }
            self.events.extend(patch.event.clone());
        }
        Response::Node(NodeView::read(&self.object))
    }
}
