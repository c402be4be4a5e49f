# PgBouncer in transaction mode, in front of every database of the server at
# POSTERN_TEST_DATABASE_URL. Settings are lines of its [pgbouncer] section.
variable=POSTERN_TEST_PGBOUNCER_URL
after=postgres
stop_signal=QUIT # TERM waits for the clients in recent versions

provide() { need pgbouncer pgbouncer /usr/sbin/pgbouncer; }

configure() {
	local upstream user=postgres password=''
	upstream=$(host_port "$POSTERN_TEST_DATABASE_URL")
	if [[ $POSTERN_TEST_DATABASE_URL =~ ://([^:/@]+)(:([^/@]*))?@ ]]; then
		user=${BASH_REMATCH[1]} password=${BASH_REMATCH[3]}
	fi
	(umask 077 && printf '"%b" "%b"\n' "${user//%/\\x}" "${password//%/\\x}" >"$dir/users")
	hand_over "$dir/users"
	# Round robin moves a client between server connections, which exposes
	# reliance on session state.
	cat >"$dir/config" <<-CONFIG
		[databases]
		* = host=${upstream% *} port=${upstream#* }
		[pgbouncer]
		listen_addr = 127.0.0.1
		listen_port = $(port main)
		unix_socket_dir =
		auth_type = $([[ -z $password ]] && echo trust || echo scram-sha-256)
		auth_file = $dir/users
		auth_user = $user
		admin_users = $user
		pool_mode = transaction
		server_round_robin = 1
		max_client_conn = 900
		default_pool_size = 20
		server_idle_timeout = 30
		server_login_retry = 1
		autodb_idle_timeout = 60
		ignore_startup_parameters = extra_float_digits
		log_connections = 0
		log_disconnections = 0
		$settings
	CONFIG
}

launch() { spawn main "${unprivileged[@]}" pgbouncer "$dir/config"; }
ready() { listening "$(port main)"; }
address() { echo "postgres://postgres@127.0.0.1:$(port main)/postgres?sslmode=disable"; }
