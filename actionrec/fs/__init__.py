"""One file system over local disks and S3."""
