name: EC2 suite

on:
  workflow_dispatch:
    inputs:
      image:
        description: The agent's image, in a public registry
        required: true
      outlast:
        description: How long to keep each node; 65m outlasts its first credentials
        default: 0s

# The sweep removes what any run has made.
concurrency: ec2

permissions:
  contents: read
  id-token: write

jobs:
  suite:
    runs-on: ubuntu-latest
    environment: ec2
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && cargo build --locked --package hybrid-ec2
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          # A role allows an hour unless it says otherwise. To outlast 65m, raise both it and this variable to 9000.
          role-duration-seconds: ${{ vars.AWS_ROLE_SECONDS || 3600 }}
      - env:
          SUITE: ${{ vars.SUITE_TOML }}
          CA_CERTIFICATE: ${{ vars.SUITE_CA_CERTIFICATE }}
          CA_KEY: ${{ secrets.SUITE_CA_KEY }}
          CLUSTER: ${{ vars.CLUSTER }}
          IMAGE: ${{ inputs.image }}
          OUTLAST: ${{ inputs.outlast }}
        run: |
          umask 077
          { echo "image = $(jq -n env.IMAGE)"; grep -v '^image *=' <<<"$SUITE"; } >suite.toml
          echo "$CA_CERTIFICATE" >suite-ca.crt
          echo "$CA_KEY" >suite-ca.key
          aws eks update-kubeconfig --name "$CLUSTER"
          target/debug/hybrid-ec2 run suite.toml --outlast "$OUTLAST"
      # The first session may have ended.
      - if: always()
        uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          unset-current-credentials: true
      - if: always()
        run: target/debug/hybrid-ec2 sweep suite.toml
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: ec2-results
          path: ec2-results
