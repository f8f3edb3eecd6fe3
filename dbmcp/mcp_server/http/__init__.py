"""The HTTP transports, their web server and their access control."""
