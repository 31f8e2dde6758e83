"""Train a backbone to classify identities."""
