"""JSON Schema validation, in a child process. Only `worker` and what it imports load jsonschema and yaml."""
