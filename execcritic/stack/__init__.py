"""The embedded stack: Apache Kafka and the services as local processes."""
