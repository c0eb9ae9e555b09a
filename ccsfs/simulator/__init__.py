"""The real coordinator and store with no mount, on a virtual clock. docs/simulator.md describes it."""
