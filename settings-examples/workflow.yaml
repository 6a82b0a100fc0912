# A GitHub Actions workflow for a repository with a fleet.yaml. Save it as .github/workflows/fleet.yaml.
# Its runners must reach the cluster, and have hybridctl, sops and the aws command.
name: Fleet

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  # It needs no credentials and no secret. A pull request can edit its steps, so it has runners that no other job uses.
  review:
    if: github.event_name == 'pull_request'
    runs-on: {group: review}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - run: hybridctl check fleet.yaml
      - run: hybridctl plan fleet.yaml --against "git:origin/$GITHUB_BASE_REF"

  apply:
    if: github.event_name == 'push'
    runs-on: self-hosted
    # Limit this environment to the main branch, and keep SOPS_AGE_KEY among its secrets.
    environment: fleet
    concurrency: fleet
    permissions: {contents: read, id-token: write}
    steps:
      # With the whole history, apply can tell that a rerun of an old commit is old.
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      # This role is bound to hybridctl-apply in the cluster.
      - uses: aws-actions/configure-aws-credentials@v4
        with: {role-to-assume: "arn:aws:iam::111122223333:role/FleetApply", aws-region: us-west-2}
      - run: aws eks update-kubeconfig --name lab
      # It exits 3, which fails the job, if a change needs a flag that a person should give.
      - run: hybridctl apply fleet.yaml --yes
        env:
          SOPS_AGE_KEY: ${{ secrets.SOPS_AGE_KEY }}

  # It fails if a node is unwell or differs from the file. It has none of the fleet's secrets, and says which it could not compare.
  nightly:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    permissions: {contents: read, id-token: write}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      # This role is bound to hybridctl-plan.
      - uses: aws-actions/configure-aws-credentials@v4
        with: {role-to-assume: "arn:aws:iam::111122223333:role/FleetPlan", aws-region: us-west-2}
      - run: aws eks update-kubeconfig --name lab
      - run: hybridctl status fleet.yaml --expiring 30d
      - run: hybridctl plan fleet.yaml --check
