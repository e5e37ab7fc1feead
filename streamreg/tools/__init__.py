"""First contact with a topic: writing a configuration, and checking one."""
