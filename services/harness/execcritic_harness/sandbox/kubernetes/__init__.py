"""The Kubernetes back end. A workspace is one pod, and a job is one `exec` in it."""
