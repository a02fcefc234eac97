"""Store every epoch, and find the newest again. Only the client reads and writes."""
