"""The real coordinator and store with no mount, on a virtual clock. docs/internals/specs.md describes it."""
