# yaml-language-server: $schema=../agent/ctl/fleet.schema.json
# 300 machines at three sites, from an inventory. Try: hybridctl render estate.yaml --out rendered
# Every key, code and password under fleet/ is a published throwaway.
defaults:
  image: registry.example/hybrid-agent:0.4.0
  agent: {updates: true}
  os: {variant: vmware-k8s-1.33, version: 1.52.0}
  cluster: {describeFile: fleet/lab.json}
  caBundleFiles: [fleet/corp-root.pem]
  # {site} and {rack} are columns of the inventory.
  site: "{site}"
  labels:
    topology.kubernetes.io/zone: "{site}"
    rack: "{rack}"

sites:
  ams:
    proxy: {url: "http://proxy.ams.example:3128", noProxy: [.corp.example]}
  lon:
    registryMirror:
      endpoint: https://mirror.lon.example
      username: pull
      passwordFile: fleet/mirror.secret # or, password: {fromEnv: MIRROR_PASSWORD}
  # This site has no DHCP, so each machine takes its address from the inventory.
  fra:
    network:
      nameServers: [10.20.0.2, 10.20.0.3]
      interfaces:
        eth0: {addresses: ["{ip}/24"], gateway: 10.20.0.1}

pools:
  web:
    inventory: {file: fleet/cmdb.csv, where: {role: web}}
    labels: {tier: web}
    hybrid: &ssm
      ssm:
        activationId: 0a1b2c3d-1111-4222-8333-444455556666
        activationCodeFile: fleet/activation.secret

  batch:
    inventory: {file: fleet/cmdb.csv, where: {role: batch}}
    labels: {tier: batch}
    taints: {dedicated: "batch:NoSchedule"}
    hybrid: *ssm

  db:
    inventory: {file: fleet/cmdb.csv, where: {role: db}}
    labels: {tier: db}
    taints: {dedicated: "db:NoSchedule"}
    hybrid:
      iamRolesAnywhere:
        trustAnchorArn: arn:aws:rolesanywhere:us-west-2:111122223333:trust-anchor/11111111-2222-4333-8444-555555555555
        profileArn: arn:aws:rolesanywhere:us-west-2:111122223333:profile/66666666-7777-4888-8999-000000000000
        roleArn: arn:aws:iam::111122223333:role/HybridNode
        certificateFile: fleet/pki/{node}.crt
        privateKeyFile: fleet/pki/{node}.key
    # A node of the inventory can have a layer of its own too.
    nodes:
      db-01: {labels: {primary: "true"}}
