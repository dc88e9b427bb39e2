#!/usr/bin/env bash
# Builds the release archives of the last commit, and their checksums.
#
#   scripts/release.sh [DIR]    into DIR, by default build/release
#
# The version is the commit's tag, such as v0.1.0, or else one that Go makes from the commit. Changes that are not
# committed are left out. It needs git, GNU tar and zip.
set -euo pipefail

targets=(linux/amd64 linux/arm64 darwin/arm64 windows/amd64)
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/build/release}"
out=$(cd "${1:-$root/build/release}" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CGO_ENABLED=0 TZ=UTC LC_ALL=C
umask 022

git -c advice.detachedHead=false clone --quiet "$root" "$work/source"
cd "$work/source"
stamp=@$(git log -1 --format=%ct)

# licences prints those of Go and of each module that is linked into the command.
licences() {
	local name dir
	while read -r name dir; do
		printf '==== %s\n\n' "$name"
		find "$dir" -maxdepth 1 -type f \( -iname '*licen[cs]e*' -o -iname 'copying*' \) | sort | xargs -r -d '\n' cat | grep '' ||
			{ echo "$name has no licence file in $dir" >&2 && return 1; }
		echo
	done < <(
		echo "Go $(go env GOROOT)"
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/kiln | sort -u
	)
}

mkdir "$work/archives"
for target in "${targets[@]}"; do
	export GOOS=${target%/*} GOARCH=${target#*/}
	pack=$work/pack
	go build -trimpath -buildvcs=true -ldflags=-s -o "$pack/" ./cmd/kiln
	version=$(go version -m "$pack"/kiln* | awk '$1 == "mod" { print $3 }')
	cp -R README.md LICENSE docs examples "$pack/"
	find "$pack/docs" -name '*.go' -delete
	find "$pack/examples" -name '*_test.go' -delete
	licences >"$pack/THIRD-PARTY-LICENCES"
	find "$pack" -exec touch -d "$stamp" {} + # so that a commit always gives the same bytes
	name=kiln-$version-$GOOS-$GOARCH
	mv "$pack" "$work/$name"
	if [[ $GOOS == windows ]]; then
		(cd "$work" && find "$name" | sort | zip -q -X -@ "archives/$name.zip")
	else
		tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -cf - "$name" | gzip -n >"$work/archives/$name.tar.gz"
	fi
done

cd "$work/archives"
sha256sum kiln-* >SHA256SUMS
for file in *; do
	mv "$file" "$out/"
	echo "$out/$file"
done
