"""Reading and writing files, pictures and videos, and what is noted about them between runs."""
