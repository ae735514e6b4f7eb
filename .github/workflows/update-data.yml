# Proposes new TensorFlow releases for the tables. The repository must allow Actions to create pull requests.
name: Update data

on:
  schedule:
    - cron: "41 4 * * 4"
  workflow_dispatch:

permissions: {}

concurrency: update-data

jobs:
  propose:
    runs-on: ubuntu-latest
    permissions:
      contents: write # the branch
      pull-requests: write # the proposal
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - run: ./run-nox -s update-data
      - name: Open or refresh a pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git diff --quiet -- src && exit 0
          gh auth setup-git
          git switch --create update-data
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --all --message 'Add new TensorFlow releases to the tables'
          git push --force origin update-data
          [ -n "$(gh pr list --head update-data --json number --jq '.[]')" ] || gh pr create --fill
