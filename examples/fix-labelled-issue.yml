# A GitHub Actions workflow: label an issue `execcritic`, and get a draft pull request with the evidence.
# Copy it to .github/workflows/. docs/guides/fix.md lists the variables and the secret that it needs.
name: Fix a labelled issue

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  issues: write
  pull-requests: write

jobs:
  fix:
    # Only people with triage rights can add a label, so a stranger's issue spends no tokens.
    if: github.event.label.name == 'execcritic'
    concurrency: execcritic-${{ github.event.issue.number }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      ISSUE: ${{ github.event.issue.html_url }}
      BRANCH: execcritic/issue-${{ github.event.issue.number }}-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install ExecCritic
        env:
          SOURCE: ${{ vars.EXECCRITIC_SOURCE }}
        run: |
          pip install "$SOURCE"
          # The sandbox needs user namespaces. This runner is thrown away after the job.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Write the tests and the fix
        id: fix
        env:
          GH_TOKEN: ${{ github.token }}
          EXECCRITIC_MODEL: ${{ vars.EXECCRITIC_MODEL }}
          EXECCRITIC_MODEL_URL: ${{ vars.EXECCRITIC_MODEL_URL }}
          EXECCRITIC_API_KEY: ${{ secrets.EXECCRITIC_API_KEY }}
        run: |
          status=0
          execcritic fix . --issue "$ISSUE" --out "$RUNNER_TEMP/log" --apply --branch "$BRANCH" || status=$?
          # 1 means that no patch was verified, which is an answer. 2 and 3 fail the job.
          [ "$status" -le 1 ]
          echo "status=$status" >> "$GITHUB_OUTPUT"
          cat "$RUNNER_TEMP/log/summary.md" >> "$GITHUB_STEP_SUMMARY"

      - name: Open a draft pull request
        if: steps.fix.outputs.status == '0'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          git push origin "$BRANCH"
          gh pr create --draft --head "$BRANCH" --title "$(git log -1 --format=%s "$BRANCH")" \
            --body-file "$RUNNER_TEMP/log/summary.md"

      - name: Say on the issue that nothing was verified
        if: steps.fix.outputs.status == '1'
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh issue comment "$ISSUE" --body-file "$RUNNER_TEMP/log/summary.md"

      - name: Keep the log
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: execcritic-log-${{ github.run_attempt }}
          path: ${{ runner.temp }}/log
