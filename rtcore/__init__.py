"""A real-time runtime for vision-language-action policies."""
