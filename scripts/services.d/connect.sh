# A Kafka Connect worker in distributed mode, with Debezium's PostgreSQL
# connector, on the brokers at POSTERN_TEST_KAFKA. It has no shared instance.
# Settings are lines of the worker's properties.
after=kafka

provide() {
	need_jars debezium
	debezium=$jars
	need_jars connect
}

configure() {
	local group=connect-$RANDOM$RANDOM topic
	mkdir "$dir/plugins"
	ln -s "$debezium" "$dir/plugins/debezium"
	# A restarted worker waits out its killed self's session and the rebalance
	# delay, so both are short.
	cat >"$dir/config" <<-CONFIG
		bootstrap.servers=$POSTERN_TEST_KAFKA
		group.id=$group
		listeners=http://127.0.0.1:$(port main)
		plugin.path=$dir/plugins
		plugin.discovery=service_load
		key.converter=org.apache.kafka.connect.json.JsonConverter
		value.converter=org.apache.kafka.connect.json.JsonConverter
		offset.flush.interval.ms=1000
		offset.storage.partitions=1
		status.storage.partitions=1
		session.timeout.ms=6000
		heartbeat.interval.ms=1000
		scheduled.rebalance.max.delay.ms=0
	CONFIG
	for topic in config offset status; do
		echo "$topic.storage.topic=$group-$topic"
		echo "$topic.storage.replication.factor=1"
	done >>"$dir/config"
	echo "$settings" >>"$dir/config"
}

launch() {
	spawn main java -Xms256m -Xmx2g "${java_options[@]}" -Dorg.slf4j.simpleLogger.showDateTime=true \
		-Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.io.debezium=info \
		-cp "$jars/*" org.apache.kafka.connect.cli.ConnectDistributed "$dir/config"
}

ready() { [[ $(http_get "$(port main)" /health) == *'"healthy"'* ]]; }
address() { echo "http://127.0.0.1:$(port main)"; }
