# Off until the repository variable GPU_RUNNERS names some, as in ["my-t4-runner"].
name: Catalog

on:
  schedule:
    - cron: "23 3 * * 1"
  workflow_dispatch:

permissions: {}

concurrency: catalog

jobs:
  images:
    if: vars.GPU_RUNNERS != ''
    uses: ./.github/workflows/images.yml # zizmor: ignore[self-repository] actionlint does not know the new form
    with:
      tfmatrix: .
      directory: examples/catalog
      gpu-runners: ${{ vars.GPU_RUNNERS }}
      upgrade: true
    permissions:
      contents: read
      packages: write # the images and the catalog
      id-token: write # to sign the attestation
      attestations: write # to store it
      artifact-metadata: write # to link it
