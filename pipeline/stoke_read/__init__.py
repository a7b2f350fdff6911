"""Users' files and tables to facts. It is the one reader, and knows nothing of trees. All of it is internal."""
