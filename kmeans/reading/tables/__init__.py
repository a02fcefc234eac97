"""Tables as points: DataFrames, and Parquet and text files."""
