"""Find the deployments in parsed YAML: our own list, Kubernetes manifests and Compose files."""
