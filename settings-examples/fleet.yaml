# yaml-language-server: $schema=../agent/ctl/fleet.schema.json
# hybridctl render fleet.yaml --out rendered
# Every key, code and password under fleet/ is a published throwaway.
defaults:
  image: registry.example/hybrid-agent:0.4.0
  agent: {updates: true}
  cluster:
    describeFile: fleet/lab.json
  proxy:
    url: http://proxy.example:3128
    noProxy: [.corp.example, mirror.example]
  caBundleFiles: [fleet/corp-root.pem]
  admin:
    sshKeyFiles: [fleet/ops.pub]
  registryMirror:
    endpoint: https://mirror.example
    caFile: fleet/corp-root.pem
    username: pull
    passwordFile: fleet/mirror.secret
  settings:
    ntp:
      time-servers: [ntp.corp.example]
    kernel:
      sysctl:
        vm.max_map_count: 262144

pools:
  general:
    hybrid:
      ssm:
        activationId: 0a1b2c3d-1111-4222-8333-444455556666
        activationCodeFile: fleet/activation.secret
    nodes: [web-01, web-02]

  database:
    hybrid:
      iamRolesAnywhere:
        trustAnchorArn: arn:aws:rolesanywhere:us-west-2:111122223333:trust-anchor/11111111-2222-4333-8444-555555555555
        profileArn: arn:aws:rolesanywhere:us-west-2:111122223333:profile/66666666-7777-4888-8999-000000000000
        roleArn: arn:aws:iam::111122223333:role/HybridNode
        certificateFile: fleet/pki/{node}.crt
        privateKeyFile: fleet/pki/{node}.key
    labels: {tier: db}
    nodes:
      db-01: {}
      db-02:
        kubelet:
          config: {maxPods: 30}
