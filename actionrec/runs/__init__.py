"""The steps that verbs share: preparing a job, running it, and recording its results."""
