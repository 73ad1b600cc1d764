"""What every op promises, checked for each op on each device."""
