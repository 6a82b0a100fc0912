//! The real kubectl and `hybridctl status` must reach the cluster with the same kubeconfigs and environments, by the same way.

use crate::control_plane::{ControlPlane, STATUS_USER, create_node};
use crate::programs::{command, put, run as sh, work};
use crate::proxies::{GATEWAY_PATH, LOGIN_IN_URL, Proxy, gateway};
use crate::users::grant_documented_roles;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::pki::{Authority, YEAR, self_signed, valid_for};
use hybrid_e2e::settings_file::SettingsFile;
use hybrid_e2e::{base64, binaries};
use serde_json::{Value, json};

/// Go sends nothing for loopback to a proxy, and this address is not called that.
const ADDRESS: &str = "10.80.0.7";
const HOST: &str = "gateway.corp.example";

/// Whether it gets through, whether it asks the proxy, and how often it runs the plugin.
type Way = (bool, bool, usize);
const DIRECT: Way = (true, false, 0);
const PROXIED: Way = (true, true, 0);
const REFUSED: Way = (false, true, 0);
const FAILS: Way = (false, false, 0);

/// `PROXY` stands for the proxy's address, and `LOGIN` for its login. Without that, it refuses.
const ENVIRONMENTS: [(&str, Way); 29] = [
    ("", DIRECT),
    ("HTTPS_PROXY=http://LOGIN@PROXY", PROXIED),
    ("https_proxy=LOGIN@PROXY", PROXIED),
    ("HTTPS_PROXY=socks5://LOGIN@PROXY", PROXIED),
    ("HTTPS_PROXY=socks5h://LOGIN@PROXY", PROXIED),
    (
        "HTTPS_PROXY=socks5h://jdoe:wrong-s3cr3tmarker@PROXY",
        REFUSED,
    ),
    ("HTTPS_PROXY=PROXY", REFUSED),
    ("HTTPS_PROXY=LOGIN@PROXY https_proxy=PROXY", PROXIED),
    ("HTTPS_PROXY= https_proxy=LOGIN@PROXY", PROXIED),
    ("HTTP_PROXY=PROXY ALL_PROXY=PROXY", DIRECT),
    ("HTTPS_PROXY=PROXY NO_PROXY=gateway.corp.example", DIRECT),
    ("HTTPS_PROXY=PROXY no_proxy='a, CORP.example'", DIRECT),
    ("HTTPS_PROXY=PROXY NO_PROXY=.corp.example", DIRECT),
    ("HTTPS_PROXY=PROXY NO_PROXY='*.corp.example:8443'", DIRECT),
    ("HTTPS_PROXY=PROXY NO_PROXY='*'", DIRECT),
    ("HTTPS_PROXY=PROXY NO_PROXY=corp.example:443", REFUSED),
    (
        "HTTPS_PROXY=PROXY NO_PROXY=.gateway.corp.example,orp.example,10.0.0.0/8",
        REFUSED,
    ),
    (
        "HTTPS_PROXY=PROXY NO_PROXY=a no_proxy=corp.example",
        REFUSED,
    ),
    (
        "HTTPS_PROXY=PROXY NO_PROXY=10.0.0.0/8 KUBECONFIG=by-address",
        DIRECT,
    ),
    (
        "HTTPS_PROXY=PROXY NO_PROXY=10.80.0.7:8443 KUBECONFIG=by-address",
        DIRECT,
    ),
    (
        "HTTPS_PROXY=PROXY NO_PROXY=0.7,10.81.0.0/16 KUBECONFIG=by-address",
        REFUSED,
    ),
    ("HTTPS_PROXY=PROXY KUBECONFIG=.kube/config", DIRECT),
    ("KUBECONFIG=", DIRECT),
    ("KUBECONFIG=absent::empty:config", DIRECT),
    ("KUBECONFIG=absent", FAILS),
    ("KUBECONFIG=no-context:config", DIRECT),
    ("KUBECONFIG=config:bad-user", DIRECT),
    ("KUBECONFIG=bad-user:config", FAILS),
    ("KUBECONFIG=only-user:bad-user", DIRECT),
];

struct Desk {
    proxy: Proxy,
    /// Of the gateway.
    cluster: Value,
}

fn kubeconfig(cluster: &Value, user: &Value) -> String {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    })
    .to_string()
}

fn token() -> Value {
    json!({"token": format!("{}-token", STATUS_USER)})
}

impl Desk {
    fn filled(&self, text: &str) -> String {
        let address = self.proxy.endpoint.address;
        text.replace("LOGIN", LOGIN_IN_URL)
            .replace("=PROXY", &format!("={address}"))
            .replace("@PROXY", &format!("@{address}"))
    }

    fn run(&self, environment: &str, line: &str) -> Ran {
        let line = format!("env KUBECONFIG=config {} {line}", self.filled(environment));
        Ran::of(command(&line).output().unwrap())
    }

    fn status(&self, environment: &str) -> Ran {
        self.run(
            environment,
            &format!(
                "{} status fleet.yaml",
                binaries::path("hybridctl").display()
            ),
        )
    }

    #[track_caller]
    fn compare(&self, environment: &str, expected: Way) {
        let way = |ran: &Ran| {
            let runs = std::fs::read(work("runs")).unwrap_or_default().len();
            put("runs", "");
            (
                ran.code == 0 && ran.out.contains("db-01"),
                self.proxy.was_asked(),
                runs,
            )
        };
        let theirs = self.run(environment, "sh -c 'kubectl get nodes 2>/dev/null'");
        let of_kubectl = way(&theirs);
        let ours = self.status(environment);
        assert_eq!(
            [of_kubectl, way(&ours)],
            [expected; 2],
            "{environment}: {}",
            ours.said
        );
    }

    #[track_caller]
    fn compare_file(&self, cluster: Value, user: Value, expected: Way) {
        let cluster = SettingsFile(self.cluster.clone()).with(cluster).0;
        put("folder/config", self.filled(&kubeconfig(&cluster, &user)));
        self.compare("KUBECONFIG=folder/config", expected);
    }
}

pub fn run() {
    let plane = ControlPlane::start();
    grant_documented_roles(&plane.machine);
    create_node("db-01", json!({}));
    put(
        "fleet.yaml",
        plane.machine.world().fleet_file(&[], &["db-01"]),
    );
    std::fs::write(
        "/etc/hosts",
        format!("127.0.0.1 localhost\n{ADDRESS} {HOST}\n"),
    )
    .unwrap();
    let authority = Authority::root("Gateway");
    let _gateway = gateway(
        &format!("{ADDRESS}:8443"),
        authority.issue_server(&[HOST, ADDRESS]),
        plane.client(),
    );
    let server = |host: &str| format!("https://{host}:8443{GATEWAY_PATH}");
    let desk = Desk {
        proxy: Proxy::start(),
        cluster: json!({"server": server(HOST), "certificate-authority-data": base64(&authority.certificate)}),
    };
    put("gateway.crt", &authority.certificate);
    put("config", kubeconfig(&desk.cluster, &token()));

    println!("A gateway is taken only if the cluster behind it has the fleet's CA");
    desk.status("")
        .expect(78, "the right to get the ConfigMap kube-root-ca.crt");
    sh("kubectl create configmap kube-root-ca.crt --from-file ca.crt=gateway.crt");
    desk.status("")
        .expect(78, "the cluster there has another CA");
    sh("kubectl delete configmap kube-root-ca.crt");
    sh("kubectl create configmap kube-root-ca.crt --from-file ca.crt=ca.crt");
    desk.status("").expect(0, "db-01");

    println!("Both go by the same proxies, and merge the same files");
    put(
        "by-address",
        kubeconfig(&desk.cluster, &token()).replace(HOST, ADDRESS),
    );
    put("empty", "");
    put("no-context", r#"{"current-context": "", "clusters": null}"#);
    put(
        "bad-user",
        kubeconfig(&desk.cluster, &json!({"token": "wrong"})),
    );
    put(
        "only-user",
        json!({"users": [{"name": "lab", "user": token()}]}).to_string(),
    );
    ENVIRONMENTS
        .into_iter()
        .for_each(|(environment, way)| desk.compare(environment, way));

    println!("Both trust the same servers, and log in alike");
    servers(&desk, &plane);
    users(&desk, &plane);
}

fn servers(desk: &Desk, plane: &ControlPlane) {
    let lone = self_signed(HOST, valid_for(YEAR));
    let _lone = gateway(&format!("{ADDRESS}:9443"), lone.clone(), plane.client());
    let at_lone = |host: &str| json!({"server": format!("https://{host}:9443{GATEWAY_PATH}"), "certificate-authority-data": base64(&lone.certificate)});
    for (cluster, way) in [
        (json!({"proxy-url": "http://LOGIN@PROXY"}), PROXIED),
        (json!({"proxy-url": "socks5://LOGIN@PROXY"}), PROXIED),
        (
            json!({"proxy-url": "http://jdoe:wrong-s3cr3tmarker@PROXY"}),
            REFUSED,
        ),
        (json!({"proxy-url": "ftp://LOGIN@PROXY"}), FAILS),
        (
            json!({"certificate-authority-data": null, "certificate-authority": "../gateway.crt"}),
            DIRECT,
        ),
        (json!({"certificate-authority-data": null}), FAILS),
        (
            json!({"certificate-authority-data": "", "insecure-skip-tls-verify": true}),
            DIRECT,
        ),
        (json!({"insecure-skip-tls-verify": true}), FAILS),
        (json!({"tls-server-name": "other.example"}), FAILS),
        (at_lone(HOST), DIRECT),
        (at_lone(ADDRESS), FAILS),
        (
            SettingsFile(at_lone(ADDRESS))
                .with(json!({"tls-server-name": HOST}))
                .0,
            DIRECT,
        ),
    ] {
        desk.compare_file(cluster, token(), way);
    }
}

fn users(desk: &Desk, plane: &ControlPlane) {
    let plugin = |status: Value| {
        let version = "client.authentication.k8s.io/v1beta1";
        let answer =
            json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
        json!({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", r#"echo >> runs; printf %s "$ANSWER""#], "env": [{"name": "ANSWER", "value": answer}]}})
    };
    let [certificate, key] =
        ["client.crt", "client.key"].map(|name| std::fs::read_to_string(work(name)).unwrap());
    let direct = json!({"server": plane.machine.world().cloud.cluster_url, "certificate-authority-data": null, "certificate-authority": "../ca.crt"});
    let lasting = SettingsFile(token())
        .with(json!({"expirationTimestamp": "2099-01-01T00:00:00Z"}))
        .0;
    put("folder/token", format!("{}-token", STATUS_USER));
    for (user, way) in [
        (plugin(token()), (true, false, 1)),
        (plugin(lasting), (true, false, 1)),
        (
            plugin(json!({"clientCertificateData": certificate, "clientKeyData": key})),
            (true, false, 1),
        ),
        (SettingsFile(plugin(json!({}))).with(token()).0, DIRECT),
        (json!({"tokenFile": "token"}), DIRECT),
        (
            json!({"client-certificate": "../client.crt", "client-key-data": base64(&key)}),
            DIRECT,
        ),
    ] {
        desk.compare_file(direct.clone(), user, way);
    }
}
