# Getting programs and jars onto the machine.

# Root's cache is outside its home, where servers that run as nobody can read it.
if ((EUID)); then
	cache=${POSTERN_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/postern}
else
	cache=${POSTERN_TEST_CACHE:-/var/cache/postern}
fi
PATH=$PATH:/usr/sbin:$cache/bin

# once TARGET COMMAND... runs COMMAND, one process at a time, unless it has
# already succeeded for TARGET.
once() {
	local target=$1
	[[ ! -e $target.done ]] || return 0
	mkdir -p "${target%/*}"
	(
		flock 9
		[[ ! -e $target.done ]] || exit 0
		say "installing ${target##*/}"
		rm -rf "$target" "$target.log"
		logged "$target.log" "${@:2}"
		touch "$target.done"
	) 9>"$target.lock"
}

have() { command -v "$1" >/dev/null; }
checksum() { cksum <"$1" | cut -d' ' -f1; }
can_apt() { ((EUID == 0)) && have apt-get; }

# apt_install PACKAGE... installs without starting the packages' services.
apt_install() {
	mkdir -p "$cache"
	(
		flock 9
		say "installing $*"
		local policy=/usr/sbin/policy-rc.d before
		# A policy that is already there is the administrator's decision.
		if [[ ! -e $policy ]]; then
			trap 'rm -f /usr/sbin/policy-rc.d' EXIT
			printf '#!/bin/sh\nexit 101\n' >$policy
			chmod +x $policy
		fi
		before=$(enabled_units)
		export DEBIAN_FRONTEND=noninteractive
		[[ -n $(find "$cache" -maxdepth 1 -name apt.log -mmin -30) ]] || logged "$cache/apt.log" apt-get update
		logged "$cache/apt.log" apt-get -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "$@"
		# Nor may they start at the next boot.
		comm -13 <(echo "$before") <(enabled_units) | xargs -r systemctl --quiet disable || true
	) 9>"$cache/apt.lock"
}

enabled_units() {
	[[ -d /run/systemd/system ]] || return 0
	systemctl list-unit-files --state=enabled --no-legend | cut -d' ' -f1 | sort
}

get_micromamba() {
	local arch=64
	[[ $HOSTTYPE == x86_64 ]] || arch=$HOSTTYPE
	local url=https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-$arch
	if have curl; then curl -fsSL -o "$1" "$url"; else wget -qO "$1" "$url"; fi ||
		die "could not download $url; put micromamba on PATH, or install the servers with your package manager"
	chmod +x "$1"
}

# conda_install SPEC puts conda-forge's package on PATH, and sets $conda_prefix.
conda_install() {
	local prefix=$cache/conda/${1//=/-}
	[[ -e $prefix.done ]] || have micromamba || once "$cache/bin/micromamba" get_micromamba "$cache/bin/micromamba"
	once "$prefix" flock "$cache/conda/lock" \
		micromamba create -y --no-rc -r "$cache/conda/root" -p "$prefix" --override-channels -c conda-forge "$1"
	PATH=$prefix/bin:$PATH conda_prefix=$prefix
}

# unpack_debian PACKAGE PREFIX unpacks a package, and the dependencies that the
# system lacks, without root.
unpack_debian() {
	local deb apt=(apt-get -o Debug::NoLocking=1 -o "Dir::State::Lists=$2/apt/lists" -o "Dir::Cache=$2/apt")
	mkdir -p "$2"/apt/{lists,archives}/partial
	"${apt[@]}" update
	"${apt[@]}" install -y --download-only --reinstall --no-install-recommends "$1"
	for deb in "$2"/apt/archives/*.deb; do dpkg-deb --extract "$deb" "$2"; done
	rm -rf "$2/apt"
}

# debian_install PACKAGE FILE puts FILE, a program of an unpacked package, on PATH.
debian_install() {
	local prefix=$cache/debian/$1
	once "$prefix" unpack_debian "$1" "$prefix"
	once "$cache/bin/${2##*/}" write_launcher "$prefix" "$2"
}

write_launcher() {
	local launcher=$cache/bin/${2##*/} libraries=("$1"/{usr/,}lib/*-linux-gnu{,/pulseaudio}) IFS=:
	printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "${libraries[*]}" "$1$2" >"$launcher"
	chmod +x "$launcher"
}

# need PROGRAM DEBIAN_PACKAGE FALLBACK puts PROGRAM on PATH. Without root,
# FALLBACK is conda-forge's package or, where there is none, the program's
# absolute path in Debian's.
need() {
	if have "$1"; then
		return
	elif can_apt; then
		apt_install "$2"
	elif [[ $3 != /* ]]; then
		conda_install "$3"
	elif have apt-get; then
		debian_install "$2" "$3"
	else
		die "$1 is missing; install it with your package manager"
	fi
}

# need_java puts a JDK, version 17 or later, on PATH.
need_java() {
	java_is_recent && return
	! can_apt || apt_install default-jdk-headless
	java_is_recent || conda_install openjdk=17
}

# The release file saves starting a JVM to ask for its version.
java_is_recent() {
	local javac
	javac=$(readlink -f "$(command -v javac)") &&
		grep -qsE '^JAVA_VERSION="(1[7-9]|[2-9][0-9])' "${javac%/bin/javac}/release" &&
		PATH=${javac%/javac}:$PATH
}

# need_jars NAME sets $jars to a folder with the dependencies of NAME.pom.xml.
need_jars() {
	need_java
	jars=$cache/jars/$1-$(checksum "$definitions/$1.pom.xml")
	[[ -e $jars.done ]] || need mvn maven maven
	once "$jars" flock "$cache/jars/lock" env -u JAVA_HOME mvn --batch-mode --quiet -f "$definitions/$1.pom.xml" \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
		-DincludeScope=runtime -DoutputDirectory="$jars"
}

read -ra java_options <<<"-Djava.net.preferIPv4Stack=true -XX:-UsePerfData ${POSTERN_TEST_JAVA_OPTIONS:-}"
