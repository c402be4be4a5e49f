# A Redis Cluster of three masters. Settings are lines of each redis.conf.
load redis
variable=POSTERN_TEST_REDIS_CLUSTER

configure() {
	local name
	for name in main second third; do
		node $name 'save ""' 'cluster-enabled yes' "cluster-port $(port $name-bus)" "$settings"
	done
}

launch() {
	local name
	for name in main second third; do spawn $name redis-server "$dir/$name.conf"; done
}

ready() {
	local name
	if [[ ! -e $dir/joined ]]; then
		for name in main second third; do ask $name ping || return; done
		# shellcheck disable=SC2046 # one word per address
		redis-cli --cluster create $(address | tr , ' ') --cluster-yes || return
		touch "$dir/joined"
	fi
	for name in main second third; do
		[[ $(ask $name cluster info) == *cluster_state:ok* ]] || return
	done
}

address() { echo "127.0.0.1:$(port main),127.0.0.1:$(port second),127.0.0.1:$(port third)"; }
