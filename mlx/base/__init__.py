"""What every layer uses: errors, files, devices, processes and the list of components."""
