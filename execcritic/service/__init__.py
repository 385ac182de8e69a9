"""What every service has: a gRPC server, authentication, health, metrics and tracing."""
