#!/bin/sh
# Writes the Helm chart's manifests, with its default values, to a directory:
# deploy/kubernetes unless another is named.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-$root/deploy/kubernetes}
for template in "$root"/deploy/helm/headgate/templates/*.yaml; do
	name=$(basename "$template")
	manifest=$(helm template headgate "$root/deploy/helm/headgate" --show-only "templates/$name")
	{
		echo "# Generated from deploy/helm by make manifests."
		printf '%s\n' "$manifest" | sed -e 1d -e '/^# Source: /d' -e '/^$/d'
	} >"$out/$name"
done
