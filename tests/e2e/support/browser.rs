//! Headless Chromium, driven through WebDriver.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::binary::Running;
use super::common::eventually;
use super::needs;
use super::tree::Tree;

pub struct Browser {
    session: String,
    _driver: Running,
    _profile: Tree,
}

impl Browser {
    pub fn start() -> Option<Browser> {
        if !needs::programs(&["/usr/bin/chromium", "/usr/bin/chromedriver"]) {
            return None;
        }
        let profile = Tree::empty();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("HOME", profile.root()).stdout(Stdio::piped());
        let mut driver = Running(command.spawn().unwrap());
        let port = eventually("chromedriver listens", || {
            Some(driver.read_line().split_once("successfully on port ")?.1.replace('.', ""))
        });
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            // No name resolves, so the browser's own services reach nobody.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            &format!("--user-data-dir={}", profile.root()),
        ];
        let options = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let created = post(&sessions, json!({"capabilities": {"alwaysMatch": options}}));
        let session = format!("{sessions}/{}", created["sessionId"].as_str().unwrap());
        Some(Browser { session, _driver: driver, _profile: profile })
    }

    #[track_caller]
    pub fn call(&self, command: &str, parameters: Value) -> Value {
        post(&format!("{}/{command}", self.session), parameters)
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The visible text of each element that `selector` matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script =
            format!("[...document.querySelectorAll({selector:?})].map(node => node.innerText)");
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        let found = self.call("element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("element/{element}/value"), json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(agent().delete(&self.session).call());
    }
}

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent()
}

#[track_caller]
fn post(url: &str, body: Value) -> Value {
    let mut reply = agent().post(url).send(body.to_string()).unwrap();
    let text = reply.body_mut().read_to_string().unwrap();
    assert!(reply.status().is_success(), "{text}");
    serde_json::from_str::<Value>(&text).unwrap()["value"].take()
}
