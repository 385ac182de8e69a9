"""Updates a model: the engine, the losses and shared prefixes."""
