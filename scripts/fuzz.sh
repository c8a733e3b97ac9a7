#!/bin/sh
# Runs every fuzz target of every module in turn, each for $FUZZTIME.
set -eu
grep -r --include='*_test.go' --exclude-dir='.?*' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=: read -r file declaration; do
	"${GO:-go}" -C "$(dirname "$file")" test -run '^$' -fuzz "^${declaration#func }\$" -fuzztime "${FUZZTIME:-10s}" -fuzzminimizetime 1s
done
