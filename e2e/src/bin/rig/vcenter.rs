//! vcsim, behind a front that records each request, and that pages and refuses names as vCenter does.

use crate::govc::{VCSIM, captured, environment, govc};
use crate::hypervisor::Hypervisor;
use crate::programs::{command, daemon, put, run as sh, work};
use hybrid_e2e::http::{Request, Response};
use hybrid_e2e::pki::Authority;
use hybrid_e2e::tls::{self, Endpoint};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};

pub const SERVER: &str = "127.0.0.1:8443";
pub const PASSWORD: &str = "p<&>s3cr3tmarker";

type Hook = Box<dyn FnMut(&str, &mut String) + Send>;

#[derive(Default)]
pub struct Front {
    /// The methods that hybridctl has called.
    pub calls: Vec<String>,
    /// It sees each method once that is carried out, and may change the answer.
    pub hook: Option<Hook>,
    /// The next call of this method finds its login gone.
    pub lapses_at: Option<&'static str>,
    /// The most objects on a page, if that is less than was asked for.
    pub page: Option<usize>,
    /// The objects that are yet to be handed out, with the size of their pages.
    rest: (Vec<String>, usize),
}

pub struct Vcenter {
    front: Arc<Mutex<Front>>,
    _endpoint: Endpoint,
}

fn envelope(body: &str) -> String {
    format!(
        r#"<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><s:Body>{body}</s:Body></s:Envelope>"#
    )
}

pub fn fault(kind: &str) -> String {
    envelope(&format!(
        r#"<s:Fault><faultstring>a fault</faultstring><detail><{kind}Fault xsi:type="{kind}"/></detail></s:Fault>"#
    ))
}

/// Gives the cookie and the body.
fn forward(cookie: &str, body: &str) -> (Option<String>, String) {
    let client = tls::Client::new(
        VCSIM,
        &std::fs::read_to_string(work("vcenter.pem")).unwrap(),
    );
    let (mut stream, mut reply) = (client.connect(), String::new());
    write!(stream, "POST /sdk HTTP/1.0\r\nhost: {VCSIM}\r\ncookie: {cookie}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    let _ = stream.read_to_string(&mut reply);
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (
        captured("(?i)set-cookie: (.*)", head).map(|cookie| cookie.trim().into()),
        body.into(),
    )
}

impl Front {
    fn next_page(&mut self, method: &str) -> String {
        let (rest, size) = &mut self.rest;
        let objects = String::from_iter(rest.drain(..rest.len().min(*size)));
        let token = if rest.is_empty() {
            ""
        } else {
            "<token>more</token>"
        };
        envelope(&format!(
            r#"<{method}Response xmlns="urn:vim25"><returnval>{token}{objects}</returnval></{method}Response>"#
        ))
    }

    fn answer(&mut self, method: &str, mut cookie: &str, body: &str) -> (Option<String>, String) {
        let name = captured("<(?:name|newName)>(.*?)<", body)
            .filter(|_| ["CloneVM_Task", "Rename_Task"].contains(&method));
        let has_lapsed = self.lapses_at.take_if(|at| *at == method).is_some();
        if has_lapsed {
            cookie = "";
        }
        if method == "ContinueRetrievePropertiesEx" {
            return (
                None,
                if has_lapsed {
                    fault("NotAuthenticated")
                } else {
                    self.next_page(method)
                },
            );
        } else if method == "Login" && !body.contains("p&lt;&amp;&gt;s3cr3tmarker") {
            return (None, fault("InvalidLogin"));
        } else if name.is_some_and(|name| !govc(&format!("find / -type m -name {name}")).is_empty())
        {
            return (None, fault("DuplicateName"));
        }
        let (cookie, answer) = forward(cookie, body);
        if method != "RetrievePropertiesEx"
            || !body.contains("ContainerView")
            || !answer.contains("<objects")
        {
            return (cookie, answer);
        }
        let objects = answer.split("<objects").skip(1).map(|rest| {
            format!(
                "<objects{}</objects>",
                rest.split_once("</objects>").unwrap().0
            )
        });
        self.rest = (
            objects.collect(),
            self.page.unwrap_or(
                captured("<maxObjects>(.*?)<", body)
                    .unwrap()
                    .parse()
                    .unwrap(),
            ),
        );
        (cookie, self.next_page(method))
    }
}

fn serve(request: &Request, front: &Mutex<Front>, hypervisor: &Hypervisor) -> Response {
    let (mut front, body) = (
        front.lock().unwrap(),
        String::from_utf8_lossy(&request.body),
    );
    let method = captured(r"Body[^>]*>\s*<(\w+)", &body).unwrap();
    let (cookie, mut answer) = if request.header("user-agent").starts_with("govc") {
        forward(request.header("cookie"), &body)
    } else {
        put(&format!("requests/{}", fastrand::u64(..)), &*body);
        front.calls.push(method.clone());
        front.answer(&method, request.header("cookie"), &body)
    };
    if !answer.contains("faultstring") {
        hypervisor.follow(&method, &body);
    }
    front
        .hook
        .iter_mut()
        .for_each(|hook| hook(&method, &mut answer));
    let response = Response::text(
        if answer.contains("faultstring") {
            500
        } else {
            200
        },
        answer,
    )
    .with("content-type", "text/xml");
    cookie.into_iter().fold(response, |response, cookie| {
        response.with("set-cookie", cookie)
    })
}

impl Vcenter {
    /// With twice this many VMs of other people's.
    pub fn start(hypervisor: Arc<Hypervisor>, others: usize) -> Self {
        let (authority, front) = (
            Authority::root("vCenter"),
            Arc::new(Mutex::new(Front::default())),
        );
        put("vcenter.pem", &authority.certificate);
        let (identity, shared) = (authority.issue_server(&["127.0.0.1"]), front.clone());
        put("vcsim.crt", &identity.certificate);
        put("vcsim.key", &identity.key);
        daemon(
            "vcsim",
            &mut command(&format!(
                "vcsim -tlscert vcsim.crt -tlskey vcsim.key -l {VCSIM} -vm {others} -autostart=false"
            )),
        );
        hybrid_e2e::poll(|| TcpStream::connect(VCSIM).ok()).expect("vcsim starts");
        let _endpoint = Endpoint::listen(SERVER, move |stream| {
            tls::exchange(tls::accept(stream, &identity), |request| {
                Some(serve(request, &shared, &hypervisor))
            });
        });
        Self { front, _endpoint }
    }

    pub fn front(&self) -> MutexGuard<'_, Front> {
        self.front.lock().unwrap()
    }

    /// As the guide says, under each of these names.
    pub fn import(&self, templates: &[&str]) {
        crate::vsphere::build_ova();
        for template in templates {
            let script = hybrid_e2e::documented("vsphere.md", "govc import.ova")
                .replace("vmware-k8s-1.33", template);
            std::fs::write(work("import.sh"), script).unwrap();
            sh(&format!(
                "{} bash -euo pipefail import.sh",
                environment(VCSIM)
            ));
        }
    }
}
