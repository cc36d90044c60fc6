"""The pages, by subject. None of them changes anything."""
