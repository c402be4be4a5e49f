# RabbitMQ, with a port mapper of its own. Settings are lines of rabbitmq.conf,
# in which @TLS_PORT@ stands for a free port.
variable=POSTERN_TEST_AMQP_URL

# Debian has version 3, which has no default delivery limit to test against.
provide() {
	conda_install rabbitmq-server=4.2
	# The programs in bin are wrappers that leave the server's folder.
	PATH=$conda_prefix/lib/rabbitmq/sbin:$PATH
}

configure() {
	settings=${settings//@TLS_PORT@/$(port tls)}
	echo '[].' >"$dir/plugins"
	touch "$dir/environment"
	cat >"$dir/rabbitmq.conf" <<-CONFIG
		listeners.tcp.default = 127.0.0.1:$(port main)
		distribution.listener.interface = 127.0.0.1
		log.console = true
		log.file = false
		$settings
	CONFIG
}

# Erlang's schedulers spin while idle unless told not to.
environment() {
	local erlang='+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
	ERL_EPMD_PORT=$(port epmd) RABBITMQ_DIST_PORT=$(port distribution)
	export ERL_EPMD_PORT RABBITMQ_DIST_PORT HOME=$dir ERL_EPMD_ADDRESS=127.0.0.1 LC_ALL=C.UTF-8 \
		RABBITMQ_NODENAME=rabbit@localhost \
		RABBITMQ_CONF_ENV_FILE=$dir/environment RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf \
		RABBITMQ_ADVANCED_CONFIG_FILE=$dir/advanced.config RABBITMQ_ENABLED_PLUGINS_FILE=$dir/plugins \
		RABBITMQ_MNESIA_BASE=$dir/data RABBITMQ_LOG_BASE=$dir/logs \
		RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=$erlang RABBITMQ_CTL_ERL_ARGS=$erlang
}

launch() {
	environment
	: >"$dir/log" # ready must not see an earlier start
	spawn epmd epmd
	# With input allowed, the start script becomes the Erlang VM rather than its
	# parent, so signals reach the broker itself.
	spawn main env RABBITMQ_ALLOW_INPUT=1 RABBITMQ_SERVER_START_ARGS=-noinput rabbitmq-server
}

ready() { grep -q 'Server startup complete' "$dir/log" && listening "$(port main)"; }
address() { echo "amqp://guest:guest@127.0.0.1:$(port main)/"; }

ctl() {
	environment
	rabbitmqctl "$@"
}
