"""What a browser shows: the operator's page, replays and reports."""
