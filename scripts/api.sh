#!/usr/bin/env bash
# Compares the public API with the last release's, and fails on a break that CHANGELOG.md does not name.
set -euo pipefail
cd "$(dirname "$0")/.."

release=0c0bd4b
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
module=$(go list -m)
apidiff=$(go tool -n apidiff)

if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
	echo "skipped: this copy has no history, and so no release to compare with"
	exit 0
fi
git archive "$release" | tar -x -C "$work" --exclude '*_test.go' # a folder of tests alone has no API
(cd "$work" && "$apidiff" -m -w released.api "$module")
"$apidiff" -m -incompatible "$work/released.api" "$module" 2> >(grep -v "^Ignoring internal" >&2) >"$work/breaks"

# A line is like "- ./nn.(*Linear).Forward: removed", and the changelog names that as `nn.Linear.Forward`.
status=0
while read -r line; do
	[[ $line == "- "* ]] || continue
	name=$(sed -E 's/^- (package )?//; s/:.*//; s/^(\.|'"${module//\//\\/}"')\///; s/[(*)]//g' <<<"$line")
	if ! grep -qF -- "$name\`" CHANGELOG.md; then
		echo "CHANGELOG.md does not name this break: ${line#- }" >&2
		status=1
	fi
done <"$work/breaks"
exit $status
