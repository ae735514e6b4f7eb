# Builds a matrix on CPU runners, validates what passed on GPU runners or a cluster, and publishes it. See docs/publishing.md.
name: Images

on:
  workflow_call:
    inputs:
      tfmatrix:
        description: What pip installs, such as git+https://github.com/OWNER/tfmatrix@COMMIT.
        type: string
        required: true
      gpu-runners:
        description: A JSON list of runners, each a label or a list of labels. Each validates every image.
        type: string
        default: "[]"
      cluster:
        description: kubernetes or slurm, to validate on a cluster. See docs/clusters.md.
        type: string
        default: ""
      cluster-options:
        description: More options for `tfmatrix validate --on`, such as `--namespace ml`. Spaces separate them.
        type: string
        default: ""
      cluster-runner:
        description: The label of a runner that can reach the cluster; `cpu-runner` by default.
        type: string
        default: ""
      cpu-runner:
        description: The label of the runners that build.
        type: string
        default: ubuntu-latest
      directory:
        description: The folder that has the matrix file.
        type: string
        default: .
      matrix:
        description: The matrix file's name, in that folder.
        type: string
        default: matrix.yaml
      login-action:
        description: Log in with your own action, .github/actions/registry-login. It may use OIDC, as for ECR or Artifact Registry.
        type: boolean
        default: false
      registry:
        description: The registry's host.
        type: string
        default: ghcr.io
      name:
        description: The images' name in the registry; the calling repository's by default.
        type: string
        default: ""
      upgrade:
        description: Resolve every package again, whatever the lock file says.
        type: boolean
        default: false
      force:
        description: Build and validate cells that are published already, too.
        type: boolean
        default: false
      allow-preflight:
        description: Publish images that no GPU has validated.
        type: boolean
        default: false
      attest:
        description: Attest the results. In a private repository that takes Enterprise Cloud, so a failure there is passed over.
        type: boolean
        default: true
    secrets:
      username:
        description: For a registry other than ghcr.io.
      password:
        description: For a registry other than ghcr.io.
      index:
        description: The address of a private package index, with its password, as in PIP_EXTRA_INDEX_URL.
      kubeconfig:
        description: The text of a kubeconfig file, for a runner that has none of its own.

permissions: {}

env:
  REQUIREMENT: ${{ inputs.tfmatrix }}
  REGISTRY: ${{ inputs.registry }}
  TFMATRIX_REPOSITORY: ${{ inputs.registry }}/${{ inputs.name || github.repository }}
  MATRIX: ${{ inputs.directory }}/${{ inputs.matrix }}
  TFMATRIX_ALLOW: "*" # this workflow builds only the calling repository's own default branch and releases
  ALLOW_PREFLIGHT: ${{ inputs.allow-preflight && 'yes' || '' }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    # Every other job needs this one's outputs, so only the default branch and releases publish. A schedule always
    # runs on the default branch, and its event does not name that branch.
    if: >-
      github.event_name == 'release' || github.event_name == 'schedule'
      || (github.event_name == 'push' || github.event_name == 'workflow_dispatch')
      && github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    runs-on: ${{ inputs.cpu-runner }}
    permissions:
      contents: read
      packages: read # the catalog
      id-token: write # for a login action that uses OIDC
    outputs:
      any: ${{ steps.plan.outputs.any }}
      jobs: ${{ steps.plan.outputs.jobs }} # each is [name, cells, runner]
    steps: # a step with an &anchor is used again by later jobs, as *anchor
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - &own-python # setup-python has no build for Debian and many other self-hosted systems
        id: python
        run: |
          for python in python3 python3.14 python3.13 python3.12 python3.11; do
            if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null; then
              echo "program=$python" >> "$GITHUB_OUTPUT" && break
            fi
          done
      - &python
        if: ${{ !steps.python.outputs.program }}
        uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - &install
        name: Install tfmatrix
        env:
          PYTHON: ${{ steps.python.outputs.program || 'python' }}
        run: | # in an environment of its own, since a self-hosted runner would keep the first revision that it got
          "$PYTHON" -m venv --clear "$RUNNER_TEMP/tfmatrix"
          "$RUNNER_TEMP/tfmatrix/bin/pip" install --quiet "$REQUIREMENT"
          echo "$RUNNER_TEMP/tfmatrix/bin" >> "$GITHUB_PATH"
      - &docker-settings
        name: Copy Docker's settings, so that the login goes with the job
        run: |
          mkdir -p "$RUNNER_TEMP/docker"
          [ ! -d "${DOCKER_CONFIG:=$HOME/.docker}" ] || cp -R "$DOCKER_CONFIG/." "$RUNNER_TEMP/docker"
          python - "$RUNNER_TEMP/docker/config.json" << 'END'
          import json, os, pathlib, sys
          file = pathlib.Path(sys.argv[1])
          settings = json.loads(file.read_text()) if file.exists() else {}
          if settings.get("credsStore"):  # it outlives the job, so this registry's login goes in the file
              settings.setdefault("credHelpers", {}).setdefault(os.environ["REGISTRY"], "")
          file.write_text(json.dumps(settings))
          END
          echo "DOCKER_CONFIG=$RUNNER_TEMP/docker" >> "$GITHUB_ENV"
      - &own-login
        if: inputs.login-action
        uses: ./.github/actions/registry-login # zizmor: ignore[self-repository] it is the caller's
        env:
          USERNAME: ${{ secrets.username }}
          PASSWORD: ${{ secrets.password }}
      - &login
        name: Log in
        if: ${{ !inputs.login-action }}
        env:
          USERNAME: ${{ secrets.username || github.actor }}
          PASSWORD: ${{ secrets.password || (inputs.registry == 'ghcr.io' && github.token) || '' }}
        run: printf %s "$PASSWORD" | docker login --username "$USERNAME" --password-stdin "$REGISTRY"
      - env:
          UPGRADE: ${{ inputs.upgrade && 'yes' || '' }}
          PIP_EXTRA_INDEX_URL: ${{ secrets.index }}
        id: lock
        run: |
          tfmatrix lock -f "$MATRIX" ${UPGRADE:+--upgrade}
          echo "file=${MATRIX%.*}.lock" >> "$GITHUB_OUTPUT"
      - id: plan
        env:
          SKIP: ${{ !inputs.force && 'yes' || '' }}
        run: tfmatrix plan -f "$MATRIX" --format github ${SKIP:+--unpublished} ${ALLOW_PREFLIGHT:+--allow-preflight} >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: lock
          path: ${{ steps.lock.outputs.file }}
          overwrite: true

  build:
    name: build ${{ matrix.job[0] }}
    needs: plan
    if: needs.plan.outputs.any == 'true'
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ inputs.cpu-runner }}
    permissions:
      contents: read
      packages: write # the candidates
      id-token: write # for a login action that uses OIDC
    steps:
      - *checkout
      - *own-python
      - *python
      - *install
      - *docker-settings
      - *own-login
      - *login
      - &get-lock
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: lock
          path: ${{ inputs.directory }}
      - &make-room
        name: Make room, as only 14 GB is promised
        if: runner.environment == 'github-hosted'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - timeout-minutes: 345 # less than the job's, so that the finished results are uploaded
        env:
          CELLS: ${{ matrix.job[1] }}
          PIP_EXTRA_INDEX_URL: ${{ secrets.index }}
        run: |
          read -ra cells <<< "$CELLS"
          tfmatrix build -f "$MATRIX" --locked --gpu off --push --remove --jobs 1 "${cells[@]}"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: results-cpu-${{ matrix.job[0] }}
          path: |
            ${{ inputs.directory }}/build/report.json
            ${{ inputs.directory }}/build/logs
          overwrite: true

  passed:
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.outputs.any == 'true' }}
    runs-on: ${{ inputs.cpu-runner }}
    permissions:
      contents: read
    outputs:
      any: ${{ steps.plan.outputs.any }}
      jobs: ${{ steps.plan.outputs.jobs }} # each is [name, cells, runner]
      cells: ${{ steps.cells.outputs.cells }}
    steps:
      - *checkout
      - *own-python
      - *python
      - *install
      - *get-lock
      - &get-cpu-results
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-cpu-*
          path: results
      - id: plan
        env:
          RUNNERS: ${{ inputs.gpu-runners }}
        run: tfmatrix plan -f "$MATRIX" --format github --passed results --runners "$RUNNERS" >> "$GITHUB_OUTPUT"
      - id: cells
        run: |
          tfmatrix plan -f "$MATRIX" --json --passed results > "$RUNNER_TEMP/passed.json"
          python -c 'import json, sys; print("cells=", *(cell["id"] for cell in json.load(sys.stdin)["cells"]))' \
            < "$RUNNER_TEMP/passed.json" | sed 's/= /=/' >> "$GITHUB_OUTPUT"

  validate:
    name: validate ${{ matrix.job[0] }}
    needs: passed
    if: ${{ !cancelled() && needs.passed.outputs.any == 'true' }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.passed.outputs.jobs) }}
    runs-on: ${{ matrix.job[2] }}
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read # the candidates
      id-token: write # for a login action that uses OIDC
    steps:
      - *checkout
      - *own-python
      - *python
      - *install
      - *docker-settings
      - *own-login
      - *login
      - *get-lock
      - *get-cpu-results
      - *make-room
      - timeout-minutes: 345 # less than the job's, so that the finished results are uploaded
        env:
          CELLS: ${{ matrix.job[1] }}
        run: |
          read -ra cells <<< "$CELLS"
          tfmatrix validate -f "$MATRIX" --gpu require --pushed results --remove --jobs 1 "${cells[@]}"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: results-gpu-${{ matrix.job[0] }}
          path: |
            ${{ inputs.directory }}/build/report.json
            ${{ inputs.directory }}/build/logs
          overwrite: true

  validate-on-cluster:
    needs: passed
    if: ${{ !cancelled() && inputs.cluster && needs.passed.outputs.cells }}
    runs-on: ${{ inputs.cluster-runner || inputs.cpu-runner }}
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read # on Slurm, the runner pulls the candidates
      id-token: write # for a login action that uses OIDC
    steps:
      - *checkout
      - *own-python
      - *python
      - *install
      - *docker-settings
      - *own-login
      - *get-lock
      - *get-cpu-results
      - timeout-minutes: 345 # less than the job's, so that the finished results are uploaded
        env:
          CELLS: ${{ needs.passed.outputs.cells }}
          CLUSTER: ${{ inputs.cluster }}
          OPTIONS: ${{ inputs.cluster-options }}
          KUBECONFIG_TEXT: ${{ secrets.kubeconfig }}
          USERNAME: ${{ secrets.username || github.actor }}
          PASSWORD: ${{ !inputs.login-action && (secrets.password || (inputs.registry == 'ghcr.io' && github.token)) || '' }}
        run: |
          if [ -n "$KUBECONFIG_TEXT" ]; then
            export KUBECONFIG="$RUNNER_TEMP/kubeconfig"
            (umask 077 && printf %s "$KUBECONFIG_TEXT" > "$KUBECONFIG")
          fi
          if [ -n "$PASSWORD" ]; then # a login node has no `docker login`
            export APPTAINER_DOCKER_USERNAME="$USERNAME" APPTAINER_DOCKER_PASSWORD="$PASSWORD"
          fi
          unset KUBECONFIG_TEXT PASSWORD # Slurm stores a job's variables
          read -ra cells <<< "$CELLS"
          read -ra options <<< "${OPTIONS//$'\n'/ }"
          tfmatrix validate -f "$MATRIX" --pushed results --on "$CLUSTER" "${options[@]}" "${cells[@]}"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: results-cluster
          path: |
            ${{ inputs.directory }}/build/report.json
            ${{ inputs.directory }}/build/logs
          overwrite: true

  publish:
    needs: [plan, validate, validate-on-cluster]
    if: ${{ !cancelled() && needs.plan.outputs.any == 'true' }}
    runs-on: ${{ inputs.cpu-runner }}
    permissions:
      contents: read
      packages: write # the catalog and the tags
      id-token: write # to sign the attestation
      attestations: write # to store it
      artifact-metadata: write # to link it
    steps:
      - *checkout
      - *own-python
      - *python
      - *install
      - *docker-settings
      - *own-login
      - *login
      - *get-lock
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-*
          path: results
      - run: tfmatrix publish -f "$MATRIX" --report results ${ALLOW_PREFLIGHT:+--allow-preflight}
      - if: ${{ !cancelled() }}
        run: tfmatrix report -f "$MATRIX"
      - uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        if: ${{ !cancelled() && inputs.attest && hashFiles(format('{0}/build/published.sha256', inputs.directory)) != '' }}
        continue-on-error: ${{ github.event.repository.private == true }}
        with:
          subject-checksums: ${{ inputs.directory }}/build/published.sha256
          predicate-type: urn:tfmatrix:report:1
          predicate-path: ${{ inputs.directory }}/build/report.json
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: report
          path: ${{ inputs.directory }}/build/report.*
          overwrite: true
