# One Redis server. Settings are lines of redis.conf, in which @TLS_PORT@ stands
# for a free port.
variable=POSTERN_TEST_REDIS_URL

provide() { need redis-server redis-server redis-server; }

# node NAME LINE... writes the configuration of one process.
node() {
	mkdir "$dir/$1"
	printf '%s\n' "bind 127.0.0.1" "port $(port "$1")" "dir \"$dir/$1\"" "${@:2}" >"$dir/$1.conf"
}

# ask NAME ARG... sends a command to one process.
ask() { redis-cli -h 127.0.0.1 -p "$(port "$1")" "${@:2}"; }

configure() { node main 'save ""' "${settings//@TLS_PORT@/$(port tls)}"; }
launch() { spawn main redis-server "$dir/main.conf"; }
ready() { [[ $(ask main ping) =~ PONG|NOAUTH ]]; }
address() { echo "redis://127.0.0.1:$(port main)"; }
