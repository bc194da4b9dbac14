"""The only importer of Ray. Import `data`, `train` and `tune` only after `Cluster.start`."""
