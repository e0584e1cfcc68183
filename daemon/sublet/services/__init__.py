"""What runs beside the loop: MPS, the driver's limits, and the end of each tenancy."""
