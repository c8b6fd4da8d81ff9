"""The largest EFR: where some controller keeps the constraints for ever."""
