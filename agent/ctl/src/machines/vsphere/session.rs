//! A login to vCenter's SOAP API, with its calls, properties and tasks.

use super::xml::{Xml, leaf, reference, table};
use hybrid_core::secret::Secret;
use hybrid_core::text::strip_controls;
use hybrid_core::tls;
use hybrid_fleet::file::Login;
use hybrid_fleet::rollout::Failure;
use reqwest::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use reqwest::{Client, redirect};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

const TIME_TO_CONNECT: Duration = Duration::from_secs(15);
const TIME_TO_ANSWER: Duration = Duration::from_mins(2);
const LONGEST_TASK: Duration = Duration::from_hours(2);
const PAGE: usize = 250;
const LAPSED: &str = "NotAuthenticated";
/// Another task may be the cause of these, so the call may pass later.
const PASSING_FAULTS: [&str; 8] = [
    LAPSED,
    "ConcurrentAccess",
    "DuplicateName",
    "HostCommunication",
    "InvalidPowerState",
    "InvalidState",
    "ManagedObjectNotFound",
    "TaskInProgress",
];

pub struct Fault {
    /// vSphere's name for it. `None` if no answer of vSphere's came.
    pub kind: Option<String>,
    pub text: String,
}

impl Fault {
    pub fn of_ours(text: String) -> Self {
        Self {
            kind: Some(String::new()),
            text,
        }
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }

    pub fn is_lapse(&self) -> bool {
        self.is(LAPSED)
    }

    /// `detail` is the element whose type says what it is.
    fn read(what: &str, detail: Option<&Xml>, message: Option<&str>) -> Self {
        let kind = detail.map_or("", |detail| {
            detail
                .kind
                .as_deref()
                .unwrap_or(detail.name.trim_end_matches("Fault"))
        });
        let remedy = match (
            kind,
            detail.and_then(|detail| detail.text_at(&["privilegeId"])),
        ) {
            ("InvalidLogin", _) => {
                "; check GOVC_USERNAME and GOVC_PASSWORD, or the fleet file's login".into()
            }
            ("NoPermission", Some(privilege)) => {
                format!("; ask for the privilege {privilege}, which docs/vsphere.md lists")
            }
            _ => String::new(),
        };
        Self {
            kind: Some(kind.into()),
            text: strip_controls(&format!(
                "vCenter refused {what}: {kind} ({}){remedy}",
                message.unwrap_or_default()
            )),
        }
    }
}

impl From<Fault> for Failure {
    fn from(Fault { kind, text }: Fault) -> Self {
        Self {
            text,
            is_lasting: kind.is_some_and(|kind| !PASSING_FAULTS.contains(&&*kind)),
        }
    }
}

/// An object, with those of its properties that were asked for and are set.
pub struct Object {
    pub reference: Xml,
    pub properties: BTreeMap<String, Xml>,
}

/// One login.
pub struct Ticket {
    cookie: Secret,
    /// The references of vCenter's services.
    content: Xml,
}

impl Ticket {
    pub fn service(&self, name: &str) -> Xml {
        self.content.at(&[name]).cloned().unwrap_or_default()
    }
}

pub struct Session {
    pub server: String,
    login: Login,
    client: Client,
    ticket: Mutex<Option<Rc<Ticket>>>,
}

pub fn property_spec(kind: &str, paths: &[&str]) -> Xml {
    table(
        "propSet",
        [leaf("type", kind)]
            .into_iter()
            .chain(paths.iter().map(|path| leaf("pathSet", path))),
    )
}

impl Session {
    pub fn new(server: &str, login: Login) -> reqwest::Result<Self> {
        let trust = crate::tls::trust(login.authorities.as_deref().map(str::as_bytes));
        // A redirect would carry the password to another host.
        let builder = Client::builder()
            .connect_timeout(TIME_TO_CONNECT)
            .timeout(TIME_TO_ANSWER)
            .redirect(redirect::Policy::none());
        let client = builder
            .tls_backend_preconfigured(tls::client_config(trust, None))
            .build()?;
        Ok(Self {
            server: server.into(),
            login,
            client,
            ticket: Mutex::default(),
        })
    }

    /// Gives the answer's element, and any cookie that came with it.
    async fn post(
        &self,
        cookie: Option<&Secret>,
        method: &str,
        this: &Xml,
        arguments: &[Xml],
    ) -> Result<(Xml, Option<Secret>), Fault> {
        let body = table(
            method,
            [this.named("_this")]
                .into_iter()
                .chain(arguments.iter().cloned()),
        )
        .envelope();
        let mut request = self
            .client
            .post(format!("https://{}/sdk", self.server))
            .body(body);
        request = request
            .header(CONTENT_TYPE, "text/xml; charset=utf-8")
            .header("SOAPAction", "urn:vim25/6.7");
        if let Some(cookie) = cookie {
            request = request.header(COOKIE, cookie.expose());
        }
        let unreached = |cause: String| Fault {
            kind: None,
            text: strip_controls(&format!(
                "vCenter {} gives no answer to {method}: {cause}; check `server`, `caFile` and any HTTPS_PROXY",
                self.server
            )),
        };
        let broken =
            |error: reqwest::Error| unreached(anyhow::Error::new(error).root_cause().to_string());
        let response = request.send().await.map_err(broken)?;
        let cookies = response
            .headers()
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(|cookie| cookie.to_str().ok()?.split(';').next());
        let (status, cookie) = (
            response.status(),
            Some(Vec::from_iter(cookies).join("; ")).filter(|cookie| !cookie.is_empty()),
        );
        let envelope = Xml::parse(&response.text().await.map_err(broken)?);
        match envelope.and_then(content_of) {
            Some(answer) if answer.name == format!("{method}Response") => {
                Ok((answer, cookie.map(Secret::new)))
            }
            Some(fault) if fault.name == "Fault" => {
                let message = fault
                    .text_at(&["faultstring"])
                    .map(|text| text.replace(self.login.password.expose(), "***"));
                Err(Fault::read(
                    method,
                    fault
                        .at(&["detail"])
                        .and_then(|detail| detail.children.first()),
                    message.as_deref(),
                ))
            }
            _ => Err(unreached(format!("it says {status}, and not in SOAP"))),
        }
    }

    /// Logs in, unless that is done. `lapsed` is a login that vCenter has forgotten.
    async fn ticket(&self, lapsed: Option<&Rc<Ticket>>) -> Result<Rc<Ticket>, Fault> {
        let mut current = self.ticket.lock().await;
        if let Some(ticket) = current
            .as_ref()
            .filter(|ticket| lapsed.is_none_or(|lapsed| !Rc::ptr_eq(ticket, lapsed)))
        {
            return Ok(ticket.clone());
        }
        let (answer, early) = self
            .post(
                None,
                "RetrieveServiceContent",
                &reference("ServiceInstance", "ServiceInstance"),
                &[],
            )
            .await?;
        let mut ticket = Ticket {
            cookie: Secret::default(),
            content: answer.at(&["returnval"]).cloned().unwrap_or_default(),
        };
        let login = [
            leaf("userName", &self.login.username),
            leaf("password", self.login.password.expose()),
        ];
        let (_, cookie) = self
            .post(
                early.as_ref(),
                "Login",
                &ticket.service("sessionManager"),
                &login,
            )
            .await?;
        ticket.cookie = cookie.or(early).unwrap_or_default();
        Ok(current.insert(ticket.into()).clone())
    }

    /// Does the work once more, from its start, if the login has lapsed. Views and pages end with a login.
    pub async fn logged_in<T>(
        &self,
        work: impl AsyncFn(&Ticket) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let ticket = self.ticket(None).await?;
        match work(&ticket).await {
            Err(fault) if fault.is_lapse() => work(&*self.ticket(Some(&ticket)).await?).await,
            result => result,
        }
    }

    /// Gives what it returns, if anything.
    pub async fn call_with(
        &self,
        ticket: &Ticket,
        method: &str,
        this: &Xml,
        arguments: &[Xml],
    ) -> Result<Option<Xml>, Fault> {
        Ok(self
            .post(Some(&ticket.cookie), method, this, arguments)
            .await?
            .0
            .children
            .pop())
    }

    pub async fn call(
        &self,
        method: &str,
        this: &Xml,
        arguments: &[Xml],
    ) -> Result<Option<Xml>, Fault> {
        self.logged_in(async |ticket| self.call_with(ticket, method, this, arguments).await)
            .await
    }

    /// Calls the search index.
    pub async fn search(&self, method: &str, arguments: &[Xml]) -> Result<Option<Xml>, Fault> {
        self.logged_in(async |ticket| {
            self.call_with(ticket, method, &ticket.service("searchIndex"), arguments)
                .await
        })
        .await
    }

    /// Hands over each object of every page. A property that could not be read is an error, and never an absence.
    pub async fn retrieve(
        &self,
        ticket: &Ticket,
        spec: Vec<Xml>,
        mut each: impl FnMut(Object),
    ) -> Result<(), Fault> {
        let (collector, arguments) = (
            ticket.service("propertyCollector"),
            [
                table("specSet", spec),
                table("options", [leaf("maxObjects", PAGE)]),
            ],
        );
        let mut answer = self
            .call_with(ticket, "RetrievePropertiesEx", &collector, &arguments)
            .await?;
        while let Some(page) = answer.take() {
            let token = page.text_at(&["token"]).map(|token| leaf("token", token));
            for object in page
                .children
                .into_iter()
                .filter(|child| child.name == "objects")
            {
                let reference = object.at(&["obj"]).cloned().unwrap_or_default();
                if let Some(missing) = object.at(&["missingSet"]) {
                    let what = format!(
                        "to show {} of {}",
                        missing.text_at(&["path"]).unwrap_or_default(),
                        reference.text
                    );
                    return Err(Fault::read(
                        &what,
                        missing.at(&["fault", "fault"]),
                        missing.text_at(&["fault", "localizedMessage"]),
                    ));
                }
                let properties = object.children.into_iter().filter_map(|mut set| {
                    Some((set.text_at(&["name"])?.to_owned(), set.children.pop()?))
                });
                each(Object {
                    reference,
                    properties: properties.collect(),
                });
            }
            if let Some(token) = token {
                let next = self
                    .call_with(ticket, "ContinueRetrievePropertiesEx", &collector, &[token])
                    .await?;
                answer = Some(next.ok_or(Fault {
                    kind: None,
                    text: "vCenter has broken a listing off".into(),
                })?);
            }
        }
        Ok(())
    }

    pub async fn read(&self, object: &Xml, paths: &[&str]) -> Result<Object, Fault> {
        let spec = vec![
            property_spec(object.target.as_deref().unwrap_or_default(), paths),
            table("objectSet", [object.named("obj")]),
        ];
        self.logged_in(async |ticket| {
            let mut found = None;
            self.retrieve(ticket, spec.clone(), |object| found = Some(object))
                .await?;
            found.ok_or(Fault {
                kind: None,
                text: format!("vCenter does not show {}", object.text),
            })
        })
        .await
    }

    /// Starts a task, and waits for its end.
    pub async fn run_task(&self, method: &str, this: &Xml, arguments: &[Xml]) -> Result<(), Fault> {
        let task = self
            .call(method, this, arguments)
            .await?
            .unwrap_or_default();
        let (started, mut answered_at) = (Instant::now(), Instant::now());
        while started.elapsed() < LONGEST_TASK {
            match self
                .read(&task, &["info"])
                .await
                .map(|mut task| task.properties.remove("info").unwrap_or_default())
            {
                Ok(info) if info.text_at(&["state"]) == Some("success") => return Ok(()),
                Ok(info) if info.text_at(&["state"]) == Some("error") => {
                    return Err(Fault::read(
                        method,
                        info.at(&["error", "fault"]),
                        info.text_at(&["error", "localizedMessage"]),
                    ));
                }
                Ok(_) => answered_at = Instant::now(),
                Err(fault) if fault.kind.is_some() || answered_at.elapsed() > TIME_TO_ANSWER => {
                    return Err(fault);
                }
                Err(_) => {}
            }
            tokio::time::sleep(
                (started.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(2)),
            )
            .await;
        }
        Err(Fault::of_ours(format!(
            "{method} has not ended in two hours; look at the tasks in vCenter"
        )))
    }

    /// If this fails, vCenter ends the session later.
    pub async fn log_out(&self) {
        if let Some(ticket) = self.ticket.lock().await.take() {
            let _ = tokio::time::timeout(
                Duration::from_secs(3),
                self.call_with(&ticket, "Logout", &ticket.service("sessionManager"), &[]),
            )
            .await;
        }
    }
}

fn content_of(envelope: Xml) -> Option<Xml> {
    let mut parts = envelope.children.into_iter();
    parts.find(|part| part.name == "Body")?.children.pop()
}
