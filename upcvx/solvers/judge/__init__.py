"""The one judge of a program's answers. It looks at the returned point, and no solver's word counts."""
