# Ports and processes of the server whose folder is $dir.

# port NAME prints the server's port of that name, choosing it on first use.
# Ports lie below the range that the kernel hands out, and a link reserves each
# for as long as $dir exists, so that a stopped server gets its port back.
port() {
	local file=$dir/$1.port ledger=$cache/ports number
	mkdir -p "$ledger"
	while [[ ! -s $file ]]; do
		number=$((12000 + RANDOM % 20000))
		grep -qs "$(printf ':%04X ' "$number")" /proc/net/tcp /proc/net/tcp6 && continue
		ln -sT "$dir" "$ledger/$number" 2>/dev/null && echo "$number" >"$file"
	done
	echo "$(<"$file")"
}

listening() {
	grep -qsE "$(printf ':%04X' "$1") 0+:0000 0A" /proc/net/tcp /proc/net/tcp6
}

# http_get PORT PATH prints the reply, headers included.
http_get() (
	exec 4<>"/dev/tcp/127.0.0.1/$1"
	printf 'GET %s HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n' "$2" >&4
	timeout 30 cat <&4
)

# host_port URL prints "HOST PORT" of a PostgreSQL URL.
host_port() {
	[[ $1 =~ ^[a-z]+://([^/]*@)?([^:/?]+)(:([0-9]+))? ]] || die "POSTERN_TEST_DATABASE_URL is not a URL with a host"
	echo "${BASH_REMATCH[2]} ${BASH_REMATCH[4]:-5432}"
}

# PostgreSQL and PgBouncer refuse to run as root.
unprivileged=()
((EUID)) || unprivileged=(setpriv --reuid=65534 --regid=65534 --clear-groups)
hand_over() { ((EUID)) || chown 65534:65534 "$@"; }

# birth PID prints when a live process started, which tells it from a later
# process with the same id. A zombie counts as alive until its last thread ends,
# because only then are its ports free.
birth() {
	local stat fields
	{ read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
	read -ra fields <<<"${stat##*) }"
	[[ ${fields[0]} != Z || ${fields[17]} -gt 1 ]] && echo "${fields[19]}"
}

# alive FILE succeeds if the process recorded in FILE still runs.
alive() {
	local pid born
	{ read -r pid born <"$1"; } 2>/dev/null && [[ $(birth "$pid") == "$born" ]]
}

# spawn NAME COMMAND... starts a process in a session of its own, out of reach
# of the terminal's Ctrl-C, and records it in $dir/NAME.pid.
spawn() {
	(cd "$dir" && exec setsid "${@:2}") </dev/null >>"$dir/log" 2>&1 3>&- &
	echo "$! $(birth $! || echo gone)" >"$dir/$1.pid"
	disown $! 2>/dev/null || true
}

running() {
	local file files=("$dir"/*.pid)
	for file in "${files[@]}"; do alive "$file" || return 1; done
	((${#files[@]}))
}

# halt DIR SIGNAL signals the processes recorded in DIR and waits for them.
halt() {
	local file pid deadline=$((SECONDS + 90))
	for file in "$1"/*.pid; do
		alive "$file" || continue
		read -r pid _ <"$file"
		kill -s "$2" "$pid" 2>/dev/null || true
		kill -s CONT "$pid" 2>/dev/null || true
	done
	for file in "$1"/*.pid; do
		while alive "$file"; do
			read -r pid _ <"$file"
			((SECONDS < deadline)) || kill -s KILL -- "-$pid" 2>/dev/null || true
			sleep 0.02
		done
		rm -f "$file"
	done
}

# destroy DIR kills the servers in DIR's subfolders, each named as its
# definition is, and deletes DIR.
destroy() {
	local server
	[[ ${1##*/} == postern.* ]] || die "$1 is not a folder of throwaway servers"
	for server in "$1"/*/; do
		server=${server%/}
		halt "$server" "$(property "${server##*/}" kill_signal)"
	done
	rm -rf "$1"
	[[ ! -d $cache/ports ]] || find "$cache/ports" -xtype l -delete 2>/dev/null || true
}

# logged FILE COMMAND... runs COMMAND quietly, and shows its output if it fails.
logged() {
	local status
	set +e # "||" would switch errexit off inside the command
	(set -e; "${@:2}") >>"$1" 2>&1
	status=$?
	set -e
	((status == 0)) && return
	tail -n 40 "$1" >&2
	die "${*:2} failed"
}
