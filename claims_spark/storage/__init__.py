"""Files, tables, blocks and the manifest, as the driver reads and writes them."""
