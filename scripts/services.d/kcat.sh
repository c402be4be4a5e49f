# The kcat command-line Kafka client.
provide() { need kcat kcat kafkacat; }
