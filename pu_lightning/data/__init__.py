"""From a source on disk or the hub to batches on the device."""
