"""The pages under `/admin`."""
