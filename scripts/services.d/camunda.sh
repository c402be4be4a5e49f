# Camunda 7 with its REST API, on H2, with full history. Settings are lines of
# Spring Boot's application.properties.
variable=POSTERN_TEST_CAMUNDA_URL

provide() {
	need_jars camunda
	classes=$jars-$(checksum "$definitions/Camunda.java")
	once "$classes" javac -proc:none -cp "$jars/*" -d "$classes" "$definitions/Camunda.java"
}

configure() {
	# By default H2 writes a commit late, and a killed engine would forget
	# processes that it had reported as started.
	cat >"$dir/application.properties" <<-CONFIG
		server.address=127.0.0.1
		server.port=$(port main)
		server.tomcat.basedir=$dir/tomcat
		spring.main.banner-mode=off
		spring.datasource.url=jdbc:h2:file:$dir/data/engine;WRITE_DELAY=0;LOCK_TIMEOUT=10000;DB_CLOSE_ON_EXIT=FALSE
		camunda.bpm.history-level=full
		camunda.bpm.metrics.enabled=false
		camunda.bpm.job-execution.max-wait=1000
		camunda.bpm.job-execution.wait-time-in-millis=500
		camunda.bpm.generic-properties.properties.historyTimeToLive=P1D
		logging.level.root=warn
		$settings
	CONFIG
}

launch() { spawn main java -Xmx768m "${java_options[@]}" -Djava.io.tmpdir="$dir" -cp "$classes:$jars/*" postern.Camunda; }

# An engine whose settings demand a login answers 401.
ready() { [[ $(http_get "$(port main)" /engine-rest/version) =~ ^HTTP/1.[01]\ (200|401) ]]; }
address() { echo "http://127.0.0.1:$(port main)/engine-rest"; }
