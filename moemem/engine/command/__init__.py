"""Read a launch command without running it, and write one back.

`shell` splits text into commands, `reading` finds vLLM among them, `docker` looks inside a
container's command line, and `writing` quotes a command for the user to paste.
"""
