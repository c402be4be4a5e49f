# A Redis master named "postern", its replica and one Sentinel. Settings are
# lines of the master's and the replica's redis.conf.
load redis
variable=POSTERN_TEST_REDIS_SENTINEL

configure() {
	node master 'save ""' 'repl-diskless-sync-delay 0' "$settings"
	node replica 'save ""' 'repl-diskless-sync-delay 0' "replicaof 127.0.0.1 $(port master)" "$settings"
	node main "sentinel monitor postern 127.0.0.1 $(port master) 1" \
		"sentinel known-replica postern 127.0.0.1 $(port replica)" \
		'sentinel down-after-milliseconds postern 5000' 'sentinel failover-timeout postern 10000'
}

launch() {
	spawn master redis-server "$dir/master.conf"
	spawn replica redis-server "$dir/replica.conf"
	spawn main redis-server "$dir/main.conf" --sentinel
}

ready() {
	[[ $(ask master role; ask replica role) == *connected* ]] &&
		[[ $(ask main sentinel replicas postern) == *$'flags\nslave\n'* ]]
}

address() { echo "127.0.0.1:$(port main)"; }
