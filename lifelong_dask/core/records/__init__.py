"""What is stored, field by field. Changing a record changes a format, and needs a new format version."""
