"""From planned trees to kernel launches."""
