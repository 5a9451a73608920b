"""Reading and writing files, pictures and videos, and caching data between runs."""
