# This pair is a published throwaway. Put the node's own in its place, with the node's name as CN.
iamra: true
write_files:
  - path: /var/lib/eks-hybrid/roles-anywhere/pki/node.crt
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
  - path: /var/lib/eks-hybrid/roles-anywhere/pki/node.key
    content: |
      -----BEGIN PRIVATE KEY-----
      MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgWh0bH4qeU4y3qv5O
      obvaEPrfo6OIwVbtQz/kNxf1WvihRANCAARl2ohMeKBxcJ/3lHPKHHTRRjgOEvi/
      pvTQEEes5R2fCzXXrymbCN96nJuF7d8Tr4MTew5GEOLxSjV68tsV/9Xj
      -----END PRIVATE KEY-----
