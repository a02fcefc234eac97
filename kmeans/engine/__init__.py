"""Place the rows on workers, run passes and algorithms there, and recover from lost workers."""
