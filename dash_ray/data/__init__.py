"""From labelled images, as users keep them, to batches on the device."""
