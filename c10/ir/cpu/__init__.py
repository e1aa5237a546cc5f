"""The steps of a plan that run the CPU's inner loops on bare memory."""
