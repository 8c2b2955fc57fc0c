"""The one table reader: CSV as spreadsheets save it, JSON Lines and Parquet."""
