#!/bin/sh
# Makes sure that each program named is on PATH or in .tools/bin. It tries
# Debian's package, then conda-forge's, then Homebrew's. A name such as
# redis-server-8 asks for that version, which only conda-forge has.
set -u
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$PATH:$tools/bin:/usr/sbin

have() { command -v "$1" >/dev/null 2>&1; }

# packages sets debian, conda and brew to a program's packages, or to nothing,
# and binary to its name in conda's package.
packages() {
	unversioned=${1%%[0-9]*}
	debian=$1 conda=$1 brew=$1 binary=${unversioned%-}
	case $1 in
	redis-server) brew=redis ;;
	redis-cli | redis-benchmark) debian=redis-tools conda=redis-server brew=redis ;;
	python-with-redis) debian= brew= conda='redis-py>=7' binary=python ;; # Debian's has no RESP3
	lua5.4) conda=lua=5.4 brew=lua@5.4 ;;
	node | npm) debian=npm conda=nodejs brew=node ;;
	helm) debian= conda=kubernetes-helm ;;
	caddy | traefik | grpcurl) debian= ;; # Debian's are missing or too old
	prometheus | promtool) debian=prometheus conda= brew=prometheus ;;
	chromium | wrk | nutcracker) conda= ;;
	redis-server-[0-9]* | valkey-server-[0-9]*) debian= brew= conda=${1%-*}=${1##*-} ;;
	esac
}

# Installing Debian's nginx, haproxy or nutcracker would also start it as a service,
# so only its libraries are installed. The second argument prints its version.
unpack() (
	apt_install $(apt-cache depends "$1" | sed -n 's/^ *Depends: \(lib.*\)/\1/p') &&
		mkdir -p "$tools/$1-deb" "$tools/bin" && cd "$tools/$1-deb" &&
		apt-get download -qq "$1" && dpkg-deb -x "$1"_*.deb . && "usr/sbin/$1" "$2" &&
		ln -sf "$PWD/usr/sbin/$1" "$tools/bin/$1"
)

apt_install() {
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

from_debian() {
	[ -n "$debian" ] && have apt-get || return 1
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	$sudo apt-get update -qq
	case $debian in
	nginx | haproxy) unpack "$debian" -v ;;
	nutcracker) unpack nutcracker -V ;;
	*) apt_install "$debian" ;;
	esac
}

from_conda() {
	[ -n "$conda" ] || return 1
	for installer in micromamba mamba conda; do
		have $installer || continue
		$installer create -q -y -p "$tools/$1" --override-channels -c conda-forge "$conda" || continue
		mkdir -p "$tools/bin" && ln -sf "$tools/$1/bin/$binary" "$tools/bin/$1" && return
	done
	return 1
}

from_brew() { [ -n "$brew" ] && have brew && brew install "$brew"; }

for program; do
	have "$program" && continue
	echo "Installing $program"
	packages "$program"
	from_debian || from_conda "$program" || from_brew
	have "$program" && continue
	echo "Could not install $program. Install it with your package manager, put it on PATH, and try again." >&2
	exit 1
done
