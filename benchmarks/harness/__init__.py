"""What every op family shares: options, configs, checking, timing and reports."""
