"""The API of an output directory: table schemas, reading, publishing and export."""
