"""What `tune` varies, and the record of its trials."""
