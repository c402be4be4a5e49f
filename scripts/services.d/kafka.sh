# One Apache Kafka node in KRaft mode. Settings are lines of server.properties.
variable=POSTERN_TEST_KAFKA

provide() {
	need_jars kafka
	# Formatting takes a JVM of its own, so it is done once and copied.
	once "$jars-storage" format_storage
}

properties() {
	cat <<-CONFIG
		process.roles=broker,controller
		node.id=1
		listeners=PLAINTEXT://127.0.0.1:$1,CONTROLLER://127.0.0.1:$2
		controller.listener.names=CONTROLLER
		controller.quorum.voters=1@127.0.0.1:$2
		log.dirs=$3
		group.initial.rebalance.delay.ms=0
		group.min.session.timeout.ms=1000
		offsets.topic.num.partitions=2
		offsets.topic.replication.factor=1
		transaction.state.log.num.partitions=2
		transaction.state.log.replication.factor=1
		transaction.state.log.min.isr=1
		share.coordinator.state.topic.replication.factor=1
		share.coordinator.state.topic.min.isr=1
		broker.heartbeat.interval.ms=500
		log.cleaner.dedupe.buffer.size=8388608
		log.segment.delete.delay.ms=1000
	CONFIG
}

format_storage() {
	properties 9092 9093 "$jars-storage" >"$jars-storage.properties"
	java -cp "$jars/*" kafka.tools.StorageTool format --cluster-id cG9zdGVybi10ZXN0LWthZg --config "$jars-storage.properties"
}

configure() {
	cp -r "$jars-storage" "$dir/data"
	{
		properties "$(port main)" "$(port controller)" "$dir/data"
		echo "$settings"
	} >"$dir/config"
}

launch() {
	: >"$dir/log" # ready must not see an earlier start
	spawn main java -Xms256m -Xmx1g "${java_options[@]}" -Dorg.slf4j.simpleLogger.showDateTime=true \
		-Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info \
		-cp "$jars/*" kafka.Kafka "$dir/config"
}

ready() { grep -q 'Kafka Server started' "$dir/log"; }
address() { echo "127.0.0.1:$(port main)"; }
