"""The build: host facts (host), what to run (plan), running it (runner), setuptools (commands)."""
