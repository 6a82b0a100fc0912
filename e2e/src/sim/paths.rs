//! Where the host has the files that it renders.

pub const KUBELET_UNIT: &str = "/etc/systemd/system/kubelet.service.d/exec-start.conf";
pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet/config";
pub const KUBELET_ENV: &str = "/etc/kubernetes/kubelet/env";
pub const KUBECONFIG: &str = "/etc/kubernetes/kubelet/kubeconfig";
pub const CLUSTER_CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const IMAGE_PROVIDERS: &str = "/etc/kubernetes/kubelet/credential-provider-config.yaml";
pub const PROVIDER_PROGRAMS: &str = "/usr/libexec/kubernetes/kubelet/plugins";
pub const SERVING_CERTIFICATE: &str = "/etc/kubernetes/pki/kubelet-server.crt";
pub const SERVING_KEY: &str = "/etc/kubernetes/pki/private/kubelet-server.key";
pub const REGISTRIES: &str = "/etc/host-containers/host-ctr.toml";
pub const KERNEL: &str = "/etc/kernel.toml";
pub const UPDATES: &str = "/etc/updog.toml";
pub const PROXY_ENV: &str = "/etc/network/proxy.env";
pub const CA_BUNDLE: &str = "/etc/pki/tls/certs/ca-bundle.crt";
pub const AWS_CONFIG: &str = "/root/.aws/config";
pub const AWS_CREDENTIALS: &str = "/root/.aws/credentials";
pub const BOOT_CONFIG: &str = "/var/lib/bottlerocket/bootconfig.data";
