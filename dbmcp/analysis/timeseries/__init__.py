"""Time logic shared by tools: the clock, the time window, the row source and its data coverage."""
