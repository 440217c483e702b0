"""From plans to the native executor: limits, tracking, and the moves that are our own."""
