"""The report of each verb: a document, and a JSON object."""
