# PostgreSQL. Settings are lines of postgresql.conf.
variable=POSTERN_TEST_DATABASE_URL
stop_signal=INT  # fast shutdown
kill_signal=QUIT # immediate shutdown: no checkpoint, and crash recovery at the next start

# Debian keeps each version's programs off PATH.
find_postgres() {
	local bin version
	for bin in $(printf '%s\n' /usr/lib/postgresql/*/bin | sort -rV) "$(dirname "$(command -v postgres)")"; do
		[[ -x $bin/postgres && -x $bin/pg_isready ]] || continue
		[[ $("$bin/postgres" --version) =~ [0-9]+ ]] && version=${BASH_REMATCH[0]}
		if ((version >= 15 && version == ${POSTERN_TEST_POSTGRES_VERSION:-$version})); then
			PATH=$bin:$PATH
			return
		fi
	done
	return 1
}

provide() {
	[[ ${POSTERN_TEST_POSTGRES_VERSION:-15} =~ ^[0-9]+$ ]] || die "POSTERN_TEST_POSTGRES_VERSION is not a major version, such as 15 or 18"
	find_postgres && return
	if can_apt && [[ -z ${POSTERN_TEST_POSTGRES_VERSION:-} && ! -d /usr/lib/postgresql ]]; then
		apt_install postgresql
	fi
	find_postgres || conda_install "postgresql=${POSTERN_TEST_POSTGRES_VERSION:-15}"
}

create_data() {
	"${unprivileged[@]}" initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C -D "$dir/data"
}

configure() {
	cd "$dir"
	mkdir -m 700 data
	hand_over data
	create_data
	cat >>data/postgresql.conf <<-CONFIG
		listen_addresses = '127.0.0.1'
		port = $(port main)
		unix_socket_directories = ''
		fsync = ${POSTERN_TEST_FSYNC:-on}
		wal_level = logical
		max_connections = 400
		max_replication_slots = 50
		max_wal_senders = 50
		max_prepared_transactions = 20
		shared_buffers = 512MB
		max_wal_size = 4GB
		$settings
	CONFIG
	# Messages are translated by the locale's name alone, so the C locale under a
	# German name makes lc_messages = 'de_DE.UTF-8' work with no locale installed.
	mkdir locales
	ln -s /usr/lib/locale/C.utf8 locales/de_DE.UTF-8
}

launch() {
	spawn main env -u LANGUAGE -u LC_ALL LANG=C LOCPATH="$dir/locales" "${unprivileged[@]}" postgres -D "$dir/data"
}

ready() { pg_isready -h 127.0.0.1 -p "$(port main)" -U postgres -d postgres; }
address() { echo "postgres://postgres@127.0.0.1:$(port main)/postgres?sslmode=disable"; }
