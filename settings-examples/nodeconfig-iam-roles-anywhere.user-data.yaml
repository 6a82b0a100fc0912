apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster:
    name: lab
    region: us-west-2
    apiServerEndpoint: https://0123abcd.gr7.us-west-2.eks.example
    certificateAuthority: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJvekNDQVVpZ0F3SUJBZ0lVT2NMWFVJTVdZa0cwcFBUV2VxZ1VvYndkam5Fd0NnWUlLb1pJemowRUF3SXcKTGpFWE1CVUdBMVVFQ2d3T1ZHaHliM2RoZDJGNUlGUmxjM1F4RXpBUkJnTlZCQU1NQ210MVltVnlibVYwWlhNdwpJQmNOTWpVd01UQXhNREF3TURBd1doZ1BNakEzTlRBeE1ERXdNREF3TURCYU1DNHhGekFWQmdOVkJBb01EbFJvCmNtOTNZWGRoZVNCVVpYTjBNUk13RVFZRFZRUUREQXByZFdKbGNtNWxkR1Z6TUZrd0V3WUhLb1pJemowQ0FRWUkKS29aSXpqMERBUWNEUWdBRVprTkNNZjdFSnVrMnZRdkQ4cHZTNWNRWllkOEtsVm9LQmVQRFNZV2dQTEl5TEthVApPdEN6Wjl5YVdCWi9RaHRmQ01mRlV5VTRCTDR0NTBnRGdsLzdNYU5DTUVBd0R3WURWUjBUQVFIL0JBVXdBd0VCCi96QU9CZ05WSFE4QkFmOEVCQU1DQVlZd0hRWURWUjBPQkJZRUZINlB2WG9zZXpVLzlqNFFuY1A2ck5tSGdnTnQKTUFvR0NDcUdTTTQ5QkFNQ0Ewa0FNRVlDSVFERkJobmh1RElyZFB3ZWtmZGI3T0N4ajVsS2ZHMVdsTmpOZjc0RApYblRSSUFJaEFPMWVrYVpUVjNUVFFCVUt4ZmR0SUJ5SlBzZkRQTklrR2pwMlUxQVVFZVJICi0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
    cidr: 172.16.0.0/16
  kubelet:
    config:
      maxPods: 64
    flags:
      - --node-labels=topology.kubernetes.io/zone=dc1
  hybrid:
    iamRolesAnywhere:
      nodeName: node-01
      trustAnchorArn: arn:aws:rolesanywhere:us-west-2:111122223333:trust-anchor/11111111-2222-4333-8444-555555555555
      profileArn: arn:aws:rolesanywhere:us-west-2:111122223333:profile/66666666-7777-4888-8999-000000000000
      roleArn: arn:aws:iam::111122223333:role/HybridNode
---
# This pair is a published throwaway. Put the node's own in its place, with the node's name as CN.
write_files:
  - path: /etc/iam/pki/server.pem
    content: |
      -----BEGIN CERTIFICATE-----
      MIIB0TCCAXegAwIBAgIUEJM4WFv2uQjoENUCZ9gxO39khw8wCgYIKoZIzj0EAwIw
      LTEXMBUGA1UECgwOVGhyb3dhd2F5IFRlc3QxEjAQBgNVBAMMCVRlc3QgUm9vdDAg
      Fw0yNTAxMDEwMDAwMDBaGA8yMDc1MDEwMTAwMDAwMFowKzEXMBUGA1UECgwOVGhy
      b3dhd2F5IFRlc3QxEDAOBgNVBAMMB25vZGUtMDEwWTATBgcqhkjOPQIBBggqhkjO
      PQMBBwNCAARl2ohMeKBxcJ/3lHPKHHTRRjgOEvi/pvTQEEes5R2fCzXXrymbCN96
      nJuF7d8Tr4MTew5GEOLxSjV68tsV/9Xjo3UwczAMBgNVHRMBAf8EAjAAMA4GA1Ud
      DwEB/wQEAwIHgDATBgNVHSUEDDAKBggrBgEFBQcDAjAdBgNVHQ4EFgQUBPEe19Wc
      YaTVZXpRQrrYvxpF+eAwHwYDVR0jBBgwFoAUdctbZQF0vp/4QOJkJwUwobU0y+0w
      CgYIKoZIzj0EAwIDSAAwRQIhAMiWpoJ81xrLIlDFGTi6+r9Sg+9rjQHO8f8R1h8p
      mz/VAiBe+j4Zg8aYgbRMD36FbZECg2st3KAs1dlFNx06swaOAg==
      -----END CERTIFICATE-----
  - path: /etc/iam/pki/server.key
    content: |
      -----BEGIN PRIVATE KEY-----
      MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgWh0bH4qeU4y3qv5O
      obvaEPrfo6OIwVbtQz/kNxf1WvihRANCAARl2ohMeKBxcJ/3lHPKHHTRRjgOEvi/
      pvTQEEes5R2fCzXXrymbCN96nJuF7d8Tr4MTew5GEOLxSjV68tsV/9Xj
      -----END PRIVATE KEY-----
