"""What each release promised or stored still works. A release's folder is named by its commit."""
