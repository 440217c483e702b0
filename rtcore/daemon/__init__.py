"""The process that has the arms: its life cycle, preflight, tasks, orders and standby."""
