"""One thin command for each verb."""
