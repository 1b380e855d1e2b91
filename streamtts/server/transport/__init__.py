"""The listening socket, and the HTTP and websocket server on it."""
