"""The engine on JAX: one process for each host, with the state copied to every device."""
