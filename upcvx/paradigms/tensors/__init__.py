"""What a paradigm's calls do with a tensor. It is loaded once one arrives, and knows only the hooks."""
