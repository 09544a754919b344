"""Plain functions from a plan and a record to tables and pictures."""
